"""A pretrained encoder as a classifier, with nothing trained."""

from fewshot_jax.config import Config

# Of the heads that score by cosines, which have no examples to take a temperature from.
COSINE_SCALE = 25.0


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
    model = {"encoder": encoder, "depth": 0, "metric": "cosine", "precision": "bfloat16", "patch_share": 0.625}
    return Config.model_validate(
        {"method": "prototype", "head": "auto", "model": model, "loss": {"scale": COSINE_SCALE}}
    )
