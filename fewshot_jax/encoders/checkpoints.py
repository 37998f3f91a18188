"""Reading a checkpoint of DINOv2, SigLIP 2 or CLIP in the layout of transformers, without PyTorch."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors import SafetensorError

from fewshot_jax.console import console, printable
from fewshot_jax.data.cache import digest, stamp
from fewshot_jax.encoders.base import Variables
from fewshot_jax.encoders.families import FAMILIES, TOKEN_TABLE, Family, read_weights
from fewshot_jax.encoders.hub import (
    CONFIG_FILE,
    TOKENIZER_FILE,
    Folder,
    Source,
    find_source,
    read_json,
    required_file,
    weight_files,
)
from fewshot_jax.encoders.tensors import Tensors
from fewshot_jax.encoders.text_tower import TextTower
from fewshot_jax.encoders.vision import VisionTower
from fewshot_jax.errors import UserError


@dataclasses.dataclass(frozen=True, eq=False)
class Checkpoint:
    """A vision tower with its weights.

    Attributes:
        fingerprint: tells two sets of weights apart, wherever their files are.
        has_text: whether it has a text tower too, and a tokenizer.
    """

    module: VisionTower
    load: Callable[[], Variables]
    fingerprint: str
    has_text: bool
    source: Source

    @functools.cached_property
    def variables(self) -> Variables:
        """Read when they are first needed, since features or a graph from the cache need none."""
        return self.load()


def load_checkpoint(name: str) -> Checkpoint:
    """The vision tower of a checkpoint. It is read again only if its files have changed.

    Args:
        name: a folder, a name such as `dinov2-small`, or `owner/repository[@revision]` on the Hugging Face hub.

    Returns:
        The tower, and its weights in float32 on the default device.

    Example:
        >>> load_checkpoint("/no/such/folder")  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        fewshot_jax.errors.UserError: There is no checkpoint in /no/such/folder...
    """
    source = find_source(name)
    _family(source)  # Another kind of model is refused before its weights are downloaded.
    files = weight_files(source)
    return _read(source, files, _stamp(source, files))


def load_text_tower(source: Source) -> tuple[TextTower, Variables, Tensors]:
    """The tower and its weights, which are not kept, and the tensors among which its `TOKEN_TABLE` lies unread."""
    family, config = _family(source)
    with _reading(source):
        tensors = Tensors.open(weight_files(source)).beside(TOKEN_TABLE)
        if not (family.text and tensors):
            raise UserError(f"The checkpoint {source} has no text tower.")
        module, params = family.text(tensors, config)
        return module, read_weights(params), tensors


@functools.lru_cache(maxsize=4)
def _read(source: Source, files: tuple[Path, ...], stamped: str) -> Checkpoint:
    family, config = _family(source)

    def opened() -> tuple[Tensors, VisionTower, Variables]:
        tensors = Tensors.open(files).beside(family.landmark)
        if tensors is None:
            raise KeyError(family.landmark)
        return tensors, *family.vision(tensors, config, source)

    def load() -> Variables:
        with _reading(source):
            if _stamp(source, files) != stamped:  # Or other weights' features would be cached under this fingerprint.
                raise UserError(f"The checkpoint {source} has changed while it was in use.")
            return read_weights(opened()[2])

    with _reading(source):
        tensors, module, params = opened()
        sampled, whole = _fingerprints(tensors, module, params)
        has_text = bool(family.text and tensors.beside(TOKEN_TABLE))
    if has_text and isinstance(source, Folder) and not source.local(TOKENIZER_FILE):
        console.print(f"{source} has no {TOKENIZER_FILE}, so class names will not count as evidence.")
        has_text = False
    return Checkpoint(module, load, f"{sampled}-{whole}", has_text, source)


def _stamp(source: Source, files: tuple[Path, ...]) -> str:
    return stamp([required_file(source, CONFIG_FILE), *files])


def _fingerprints(tensors: Tensors, module: VisionTower, params: Variables) -> tuple[str, str]:
    """Of the start of each tensor, as formats 1 and 2 stored it, and of all that the features depend on."""
    samples, hasher = [], hashlib.sha256()
    for name in tensors.names():
        values = tensors.as_stored(name).ravel()
        samples.append(values[:64].tobytes())
        hasher.update(values.view(np.uint8).data)
    if module.projection:  # CLIP keeps it outside its tower.
        hasher.update(params["project"]["kernel"].tobytes())
    layout, embedding = module.layout, module.embedding
    settings = layout.depth, layout.heads, layout.activation, layout.epsilon, embedding.mean, embedding.deviation
    return digest(samples), digest([hasher.hexdigest(), *settings])


def _family(source: Source) -> tuple[Family, dict[str, Any]]:
    config = read_json(source, CONFIG_FILE)
    kind = str(config.get("model_type"))
    if kind not in FAMILIES:
        raise UserError(
            f"{source} holds a model of the type {printable(kind)}, and not DINOv2, CLIP or a SigLIP of fixed size."
        )
    return FAMILIES[kind], config


@contextlib.contextmanager
def _reading(source: Source) -> Iterator[None]:
    try:
        with jax.ensure_compile_time_eval():  # The weights are real arrays even if a traced module asks first.
            yield
    except UserError:
        raise
    except KeyError as error:
        raise UserError(f"The checkpoint {source} is damaged or incomplete: it has no {error}.") from None
    except (SafetensorError, ValueError, TypeError) as error:
        raise UserError(f"The checkpoint {source} is damaged or incomplete ({error}).") from None
