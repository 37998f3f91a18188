"""From `data.source` to splits."""

import dataclasses
from collections.abc import Callable
from typing import Any

from fewshot_jax.config.registry import DATASETS, OWN_FILE_ADVICE
from fewshot_jax.config.schema import DataConfig
from fewshot_jax.config.spelling import suggestion
from fewshot_jax.data import tfds
from fewshot_jax.data.arrays import load_arrays
from fewshot_jax.data.cifar_fs import load_cifar_fs
from fewshot_jax.data.coseg import ICOSEG
from fewshot_jax.data.fashion_mnist import load_fashion_mnist
from fewshot_jax.data.folder import is_table
from fewshot_jax.data.glyphs import load_glyphs
from fewshot_jax.data.image_set import Splits
from fewshot_jax.data.layouts import load_files
from fewshot_jax.data.omniglot import load_omniglot
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path

# Each takes the settings, and the ways that its held-out parts should allow if it may size them.
BUILT_IN: dict[str, Callable[[DataConfig, int], Splits]] = {
    "cifar_fs": load_cifar_fs,
    "fashion_mnist": load_fashion_mnist,
    "glyphs": load_glyphs,
    "omniglot": load_omniglot,
}
# They hold no more detail than this many pixels a side, and channels.
_NATIVE_FORMATS = {"cifar_fs": (32, 3), "fashion_mnist": (28, 1), "glyphs": (64, 1), "omniglot": (105, 1)}


def at_native_size(config: DataConfig) -> DataConfig:
    """For a reader that enlarges images itself, so that the cache does not hold them enlarged."""
    if config.source not in _NATIVE_FORMATS:
        return config
    size, channels = _NATIVE_FORMATS[config.source]
    update = {"size": min(config.size, size), "channels": min(config.channels, channels)}
    return config.model_copy(update=update)


def is_built_in(source: str) -> bool:
    """Whether it is a dataset's name, the library's or a registered one, and so no path."""
    return source in BUILT_IN or source in DATASETS or source == ICOSEG


def resolve_source(source: str) -> str:
    """A folder or CSV file as an absolute path, so that a run finds it again from anywhere."""
    if is_built_in(source) or source.startswith(tfds.PREFIX):
        return source
    folder = expand_path(source)
    if not (folder.is_dir() or is_table(folder)):
        raise UserError(
            f"data.source={source} is neither a folder, a CSV file nor a built-in set."
            f"{suggestion(source, [*BUILT_IN, *DATASETS, ICOSEG])}"
            f"{OWN_FILE_ADVICE if source.isidentifier() else ''}"
        )
    return str(folder.resolve())


def load_splits(config: DataConfig, ways: int) -> Splits:
    """Reads `data.source` and divides it.

    Args:
        config: the source, the pixel format and the split.
        ways: how many classes a held-out part should have at least, where the source leaves that open.

    Returns:
        The training, validation and test parts. Their pixels are memory-mapped from the cache.

    Raises:
        UserError: if the data is missing or damaged, or holds one image under two labels.

    Example:
        >>> splits = load_splits(DataConfig(source="glyphs"), ways=5)
        >>> splits.train.images.shape[1:], set(splits.train.names) & set(splits.test.names)
        ((28, 28, 1), set())
    """
    if config.source == ICOSEG or config.fold is not None:
        raise UserError("icoseg and data.fold are for co-segmentation: start from the preset coseg_icoseg.")
    if config.split == "none":
        everything = _load(config.model_copy(update={"split": "shuffled"}), ways).all
        splits = Splits(train=everything, validation=None, test=everything.select([]), all=everything)
    else:
        splits = _load(config, ways)
    if config.images_per_class:
        return dataclasses.replace(splits, train=splits.train.part(0, config.images_per_class))
    return splits


def _load(config: DataConfig, ways: int) -> Splits:
    if config.source in BUILT_IN and config.source in DATASETS:
        raise UserError(f"{config.source} is a built-in dataset. Register your own under another name.")
    if config.source in BUILT_IN:
        return BUILT_IN[config.source](config, ways)
    if config.source in DATASETS:
        columns: Any = DATASETS[config.source]()
        if not isinstance(columns, tuple | list) or len(columns) not in (2, 3):
            raise UserError(f"The dataset {config.source} must return (images, labels) or (images, labels, parts).")
        images, labels, *parts = columns
        return load_arrays(images, labels, config, ways, *parts)
    if config.source.startswith(tfds.PREFIX):
        return tfds.load_tfds(config, ways)
    return load_files(config, ways)
