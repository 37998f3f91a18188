"""Features kept on disk by the content that they were computed from, in a cache of bounded size.

Each entry is a file with a checksum. One that is damaged, or that another process is still writing, counts as
missing and is computed again. So nothing is locked, and hosts may share the folder over a network.
"""

import contextlib
import hashlib
import io
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from fewshot_jax.errors import UserError
from fewshot_jax.files import cache_folder

LIMIT_VARIABLE = "FEWSHOT_JAX_FEATURE_CACHE_MB"
_DEFAULT_MEGABYTES = 4000
# Each subfolder keeps to its share of the limit, so that a write never lists the whole cache.
_SUBFOLDERS = 256
_DISK_BLOCK = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class FeatureCache:
    """The results of one computation. When the cache is full, those that were used longest ago make room.

    Args:
        identity: all that the results depend on besides their input, such as the weights' fingerprint.
        folder: within the cache folder. Each has the whole limit.
        subfolders: fewer make room for larger entries.

    Example:
        >>> cache, image = FeatureCache(["row sums"]), np.ones((2, 3), np.uint8)
        >>> cache.put(image, image.sum(1))
        >>> cache.get(image).tolist(), cache.get(2 * image)
        ([3, 3], None)
    """

    def __init__(self, identity: Iterable[object], folder: str = "features", subfolders: int = _SUBFOLDERS) -> None:
        self._identity = repr(tuple(identity)).encode()
        self._folder = cache_folder() / folder
        self._subfolders = subfolders
        self._subfolder_bytes = _limit_in_bytes() // subfolders

    def get(self, content: np.ndarray) -> np.ndarray | None:
        if not self._subfolder_bytes:
            return None
        path = self._path(content)
        try:
            with path.open("rb", buffering=0) as entry:
                checksum, payload = entry.read(_CHECKSUM_BYTES), entry.read()
        except OSError:
            return None
        if checksum != _checksum(path, payload):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return np.load(io.BytesIO(payload), allow_pickle=False)

    def put(self, content: np.ndarray, features: np.ndarray) -> None:
        if not self._subfolder_bytes:
            return
        path, payload = self._path(content), io.BytesIO()
        np.save(payload, features, allow_pickle=False)
        with contextlib.suppress(OSError):  # A full or read-only disk only costs time.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_checksum(path, payload.getvalue()) + payload.getvalue())
            self._make_room(path.parent)

    def _path(self, content: np.ndarray) -> Path:
        hasher = hashlib.sha256(self._identity + repr((content.shape, content.dtype.str)).encode())
        hasher.update(content.tobytes())
        key = hasher.digest()
        return self._folder / f"{key[-1] % self._subfolders:02x}" / key[:16].hex()

    def _make_room(self, subfolder: Path) -> None:
        entries = []
        for entry in list(os.scandir(subfolder)):
            with contextlib.suppress(FileNotFoundError):  # Another writer is making room too.
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        room = self._subfolder_bytes
        for _, size, path in sorted(entries, reverse=True):
            room -= size + -size % _DISK_BLOCK
            if room < 0:
                Path(path).unlink(missing_ok=True)


def _checksum(path: Path, payload: bytes) -> bytes:
    """It covers the name too, so that an entry never passes for another."""
    hasher = hashlib.sha256(path.name.encode())
    hasher.update(payload)
    return hasher.digest()


def _limit_in_bytes() -> int:
    megabytes = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise UserError(f"{LIMIT_VARIABLE} must be a whole number of megabytes, not {megabytes!r}.")
    return int(megabytes) * 10**6
