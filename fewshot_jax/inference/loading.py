"""From a run's folder or a ready model's name to a model."""

from pathlib import Path

from fewshot_jax.config import Config
from fewshot_jax.config.spelling import suggestion
from fewshot_jax.data.provenance import TrainedOn
from fewshot_jax.encoders.checkpoints import HUB_NAMES, resolve_backbone
from fewshot_jax.errors import UserError
from fewshot_jax.storage.models import MODEL_FILE, StoredModel

READY_FOLDER = Path(__file__).parent.parent / "ready"
READY_MODELS = {
    "omniglot": "handwritten characters and symbols; the weights of best_omniglot",
    "coseg": "co-segmentation; the head of coseg_icoseg, on dinov2-small",
    **dict.fromkeys(HUB_NAMES, "photos; nearest prototype on DINOv2, fetched from the Hugging Face hub"),
}

# For DINOv2 with no head. docs/own-data.md says how both were chosen.
_BACKBONE_SCALE = 25.0
_BACKBONE_THRESHOLD_COSINE = 0.3


def load_model(name: str | Path) -> StoredModel:
    """A run's folder, a model file, a ready model, or a DINOv2 checkpoint on the hub or in a folder."""
    path = Path(name).expanduser()
    if (path / "config.json").is_file():
        return _backbone_alone(resolve_backbone(str(path)))
    for file in (path / MODEL_FILE, path, READY_FOLDER / f"{path.name}.safetensors" if name == path.name else path):
        if file.is_file():
            return StoredModel.load(file)
    if str(name).removeprefix("facebook/") in HUB_NAMES:
        return _backbone_alone(str(name))
    if path.is_dir():
        raise UserError(f"{name} holds no {MODEL_FILE}: it is not a run's folder, or the run has saved nothing yet.")
    raise UserError(f"{name} is neither a run's folder nor a ready model.{suggestion(str(name), READY_MODELS)}")


def _backbone_alone(encoder: str) -> StoredModel:
    model = {"encoder": encoder, "depth": 0, "metric": "cosine"}
    config = Config.model_validate({"method": "prototype", "model": model, "loss": {"scale": _BACKBONE_SCALE}})
    return StoredModel(config, {}, TrainedOn(), steps=0, threshold=_BACKBONE_SCALE * _BACKBONE_THRESHOLD_COSINE)
