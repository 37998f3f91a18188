"""From a run's folder or a ready model's name to a model."""

import dataclasses
import re
from pathlib import Path

from fewshot_jax.config import updated
from fewshot_jax.config.spelling import suggestion
from fewshot_jax.data.provenance import TrainedOn
from fewshot_jax.encoders import hub
from fewshot_jax.encoders.pretrained import PretrainedEncoder
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path
from fewshot_jax.inference.ready import READY_FOLDER, READY_MODELS, RECIPES
from fewshot_jax.models.untrained import COSINE_SCALE, untrained_config
from fewshot_jax.storage.models import MODEL_FILE, StoredModel

# A repository of the hub looks like a relative path, and a mistyped path should not be looked for there.
_REPOSITORY = re.compile(r"(?P<owner>\w[\w.-]*)/[\w.-]*(dinov2|siglip|clip)[\w.@-]*", re.IGNORECASE)


def load_model(name: str | Path) -> StoredModel:
    """Finds a model by any of the names that `--model` takes.

    Args:
        name: a run's folder, a model file, a ready model, a pretrained checkpoint in a folder or on the
            Hugging Face hub, or several checkpoints with `+` between them.

    Returns:
        The model. A pretrained encoder's weights are read only when it is first used.

    Example:
        >>> load_model("accurate").config.model.encoder
        'dinov2-small+siglip2-base'
    """
    path, text = expand_path(name), str(name)
    if not hub.is_checkpoint_folder(text):
        ready = [READY_FOLDER / f"{name}.safetensors"] if name == path.name else []
        for file in (path / MODEL_FILE, path, *ready):
            if file.is_file():
                return StoredModel.load(file)
    encoder = RECIPES.get(text, text)
    if all(map(_is_checkpoint, hub.split_names(encoder))):
        config = untrained_config(PretrainedEncoder.locate(encoder))
        threshold = COSINE_SCALE * PretrainedEncoder.unrelated_cosine(config.model.encoder)
        return StoredModel(config, {}, TrainedOn(), steps=0, threshold=threshold)
    if path.is_dir():
        raise UserError(f"{name} holds no {MODEL_FILE}: it is not a run's folder, or the run has saved nothing yet.")
    raise UserError(f"{name} is neither a run's folder nor a ready model.{suggestion(text, READY_MODELS)}")


def with_moved_weights(stored: StoredModel, place: str | Path) -> StoredModel:
    """The same model, with its pretrained weights taken from another place. They are checked when it is used.

    Args:
        stored: a model that stands on a pretrained encoder.
        place: where those weights are now, as `load_model` takes it.

    Returns:
        The model, which names that place from now on.

    Example:
        >>> with_moved_weights(load_model("facebook/dinov2-small"), "dinov2-small").config.model.encoder
        'dinov2-small'
    """
    old, new = stored.config.model.encoder, load_model(place).config.model.encoder
    if not PretrainedEncoder.recognises(old):
        raise UserError(f"The encoder {old} is stored with its model, so there are no weights to take from {place}.")
    if not PretrainedEncoder.recognises(new):
        raise UserError(f"{place} is not the pretrained checkpoint that was at {old}.")
    reading = {f"data.{key}": getattr(stored.config.data, key) for key in ("size", "channels", "pad")}
    return dataclasses.replace(stored, config=updated(stored.config, {"model.encoder": new} | reading))


def _is_checkpoint(name: str) -> bool:
    repository = _REPOSITORY.fullmatch(name)
    is_on_hub = repository is not None and not Path(repository["owner"]).exists()
    return hub.is_pinned(name) or hub.is_checkpoint_folder(name) or is_on_hub
