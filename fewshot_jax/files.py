"""Writing files whole, locking them, and the user's cache folder."""

import functools
import os
import re
import shutil
import socket
import time
import unicodedata
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from fewshot_jax.errors import UserError

_HOST = f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"
_PARTIAL = re.compile(r"\.[0-9a-f]{32}(?:-(?P<host>[0-9a-f]{8})-(?P<process>\d{1,9}))?\.partial")
_SECONDS_UNTIL_ABANDONED = 24 * 3600


def expand_path(path: str | os.PathLike[str]) -> Path:
    """A path with `~` and `~user` expanded.

    Args:
        path: as the user typed it. A `~word` that names no user is an ordinary name, as it is to the shell.

    Returns:
        The path.

    Example:
        >>> expand_path("~$photo.jpg").name
        '~$photo.jpg'
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises where there is no such user.)


def folded(name: str | os.PathLike[str]) -> str:
    """A name as the file systems of macOS and Windows compare it."""
    return unicodedata.normalize("NFC", os.fspath(name)).casefold()


def cache_folder() -> Path:
    """Where downloads, decoded images and compiled programs go. It is safe to delete."""
    return expand_path(os.environ.get("FEWSHOT_JAX_CACHE") or user_cache_path("fewshot_jax"))


def trim_folder(folder: Path, most_bytes: int) -> None:
    """Deletes a cache's least recently used files until the rest fit in `most_bytes`."""
    with suppress(OSError):  # There is no such folder, or another process is trimming it.
        files = [(entry.stat(), Path(entry)) for entry in os.scandir(folder) if entry.is_file()]
        for status, file in sorted(files, key=lambda each: max(each[0].st_atime, each[0].st_mtime), reverse=True):
            most_bytes -= status.st_size
            if most_bytes < 0:
                file.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream that becomes `path` only when complete, so a kill or a full disk keeps the old file.

    It replaces whatever is there. Paths that users choose go through `storage.outputs`.
    """
    path = Path(os.path.realpath(path))  # Writing to a link writes to its file.
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent)
    partial = path.with_name(f".{uuid.uuid4().hex}-{_HOST}-{os.getpid()}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        with suppress(OSError):  # There is no old file, or the file system has no modes.
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@functools.cache  # Once for each folder, or writing many files would take quadratic time.
def _remove_abandoned(folder: Path) -> None:
    """Removes what killed writers left. Another host's writer cannot be asked after, so its file must be old."""
    for file in folder.glob(".*.partial"):
        if name := _PARTIAL.fullmatch(file.name):
            import psutil

            with suppress(OSError):
                dead = name["host"] == _HOST and not psutil.pid_exists(int(name["process"]))
                if dead or time.time() - file.stat().st_mtime > _SECONDS_UNTIL_ABANDONED:
                    file.unlink()


def write_whole(path: Path, content: bytes) -> None:
    """Writes `content` through `replacing`."""
    with replacing(path) as stream:
        stream.write(content)


def check_writable(path: Path) -> None:
    """Finds out before the long work what would otherwise lose its result."""
    real = Path(os.path.realpath(path))
    if real.exists() and not real.is_file():
        raise UserError(f"{path} cannot be written: it is {'a folder' if real.is_dir() else 'not an ordinary file'}.")
    nearest = next(folder for folder in real.parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UserError(f"{path} cannot be written: {nearest} is not a writable folder.")


@contextmanager
def holding(lock_file: Path, seconds: float = -1) -> Iterator[None]:
    """Holds a lock, and removes its file afterwards. A thread may take a lock that it already holds.

    Args:
        lock_file: where the lock lives.
        seconds: how long to wait for it before `TimeoutError`. The default is for ever.
    """
    from filelock import FileLock

    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file, is_singleton=True)
    with lock.acquire(seconds):
        try:
            yield
        finally:
            if lock.lock_counter == 1:
                # While it is held, so that a waiter sees that the file has gone and makes a new one.
                with suppress(OSError):
                    lock_file.unlink()
