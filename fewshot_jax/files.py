"""Writing files whole, and the user's cache folder."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from fewshot_jax.errors import UserError


def cache_folder() -> Path:
    """Where downloads, decoded images and compiled programs go. It is safe to delete."""
    return Path(os.environ.get("FEWSHOT_JAX_CACHE") or user_cache_path("fewshot_jax")).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream that becomes `path` only when complete, so a kill or a full disk keeps the old file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Finds out before the long work what would otherwise lose its result."""
    nearest = next(folder for folder in path.resolve().parents if folder.exists())
    if path.is_dir() or not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UserError(f"{path} cannot be written: it is a folder, or {nearest} is not a writable one.")


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)
