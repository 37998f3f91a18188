"""A pretrained encoder as a classifier, with nothing trained."""

from fewshot_jax.config import Config
from fewshot_jax.encoders import hub

# Of the heads that score by cosines, which have no examples to take a temperature from.
COSINE_SCALE = 25.0
# The least that costs under half a point. SigLIP 2 would lose 14 with one example, so other families see all patches.
_DINOV2_PATCH_SHARE = 0.625


def untrained_config(encoder: str) -> Config:
    """The settings that a pretrained encoder has as a ready model.

    Args:
        encoder: as `model.encoder` names it.

    Returns:
        Those of the default head on the encoder's own features.

    Example:
        >>> untrained_config("dinov2-small").head
        'auto'
    """
    names = hub.split_names(encoder)
    share = _DINOV2_PATCH_SHARE if all(map(hub.is_dinov2, names)) else 1
    precision = "int8" if all(map(hub.suits_int8, names)) else "bfloat16"
    model = {"encoder": encoder, "depth": 0, "metric": "cosine", "precision": precision, "patch_share": share}
    return Config.model_validate(
        {"method": "prototype", "head": "auto", "model": model, "loss": {"scale": COSINE_SCALE}}
    )
