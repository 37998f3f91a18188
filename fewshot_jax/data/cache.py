"""Decoded images and features on disk, memory-mapped, and rebuilt when their files change or the cache is damaged."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from fewshot_jax.data.image_set import ImageSet, PartCounts, packed_identities
from fewshot_jax.data.images import READER_VERSION
from fewshot_jax.errors import UserError
from fewshot_jax.files import cache_folder, replacing, write_whole

# Raise this when the index changes.
_VERSION = 2
_CHECKED_BYTES = 2**24

Index = dict[str, Any]


class StoredClass(NamedTuple):
    """What the cache keeps of a class. A plain pair of a name and images will do where nothing else is known."""

    name: str
    images: Iterable[np.ndarray]
    identities: Sequence[str] = ()
    part_counts: Sequence[int] = (0, 0, 0)  # How many of its images are for training, validation and testing.
    copies: Iterable[np.ndarray] = ()  # Left out, but part of the class's digest, by which runs know their data.


Classes = Iterable[StoredClass | tuple[str, Iterable[np.ndarray]]]


def digest(parts: Iterable[object]) -> str:
    """A short hash of how the parts print."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(repr(part).encode())
    return hasher.hexdigest()[:24]


def stamp(files: Iterable[Path], root: Path | None = None) -> str:
    """Changes when a file or its path does, but not when `root` is renamed or mounted elsewhere.

    The change time catches a copy that kept its modification time.
    """
    prefix = f"{root}{os.sep}" if root else ""
    statuses = ((str(file).removeprefix(prefix), file.stat()) for file in files)
    try:
        return digest((name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in statuses)
    except OSError as error:
        raise UserError(f"{error.filename} cannot be read: {error.strerror}.") from None


def cached_image_set(
    identity: Iterable[object], content: str, build: Callable[[], Classes], place: object = None
) -> ImageSet:
    """The classes that `build` gives, from the cache if it holds them whole.

    Args:
        identity: what tells one kind of entry from another, such as the pixel format.
        content: changes whenever the source does. The new entry then replaces the old.
        build: gives the classes, one at a time.
        place: where the source lies. Each place has an entry, and places with equal content share their bytes.

    Returns:
        A set whose images are a read-only memory map.
    """
    return cached_parts(identity, content, build, place)[0]


def cached_parts(
    identity: Iterable[object], content: str, build: Callable[[], Classes], place: object = None
) -> tuple[ImageSet, PartCounts]:
    """As `cached_image_set`, with each class's `part_counts`."""
    kind = digest([_VERSION, READER_VERSION, *identity])
    folder = cache_folder() / "arrays" / digest([kind, place])
    folder.mkdir(parents=True, exist_ok=True)
    index_path = folder / f"{digest([kind, content])}.json"
    with FileLock(folder.with_suffix(".lock")):
        if (index := _sound_index(index_path)) is None:
            for stale in folder.iterdir():
                with suppress(OSError):  # Windows keeps a file while it is mapped. The next rebuild removes it.
                    stale.unlink()
            index = _linked_from_elsewhere(index_path) or _write_array(folder, build())
            write_whole(index_path, json.dumps({"index": index, "checksum": digest([index])}).encode())
        counts = np.array(index["counts"])
        images = np.memmap(folder / index["file"], index["dtype"], "r", shape=(counts.sum(), *index["shape"]))
    identities = [np.frombuffer(bytes.fromhex(each), ">u8").astype(np.uint64) for each in index["identities"]]
    image_set = ImageSet(
        images,
        index["names"],
        index["digests"],
        np.cumsum(counts) - counts,
        counts,
        identities=identities if any(map(len, identities)) else (),
    )
    return image_set, np.array(index["part_counts"])


def _sound_index(path: Path) -> Index | None:
    """The index, if it and its array are as they were written. An untouched array is not read to find out."""
    try:
        stored = json.loads(path.read_bytes())
        index = stored["index"]
        if stored["checksum"] != digest([index]):
            return None
        array_path = path.with_name(index["file"])
        status = array_path.stat()
        if status.st_size != index["bytes"]:
            return None
        return index if status.st_mtime_ns == index["written"] or _crc(array_path) == index["crc"] else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _crc(path: Path) -> int:
    crc = 0
    with path.open("rb") as stream:
        while block := stream.read(_CHECKED_BYTES):
            crc = zlib.crc32(block, crc)
    return crc


def _linked_from_elsewhere(index_path: Path) -> Index | None:
    """The entry that was made before the source moved, now with a second name here."""
    for other in index_path.parent.parent.glob(f"*/{index_path.name}"):
        if index := _sound_index(other):
            with suppress(OSError):  # Not every file system has hard links.
                os.link(other.with_name(index["file"]), index_path.with_name(index["file"]))
                return index
    return None


def _write_array(folder: Path, classes: Classes) -> Index:
    # A new name each time, since Windows cannot replace a file that is mapped.
    path = folder / f"{uuid.uuid4().hex}.bin"
    index: Index = {key: [] for key in ("names", "counts", "digests", "identities", "part_counts")}
    crc = 0
    with replacing(path) as stream:
        for each in (StoredClass(*fields) for fields in classes):
            checksums = []
            for image in each.images:
                content = image.tobytes()
                stream.write(content)
                crc = zlib.crc32(content, crc)
                checksums.append(hashlib.sha256(content).digest())
            index["names"].append(str(each.name))
            index["counts"].append(len(checksums))
            checksums += [hashlib.sha256(copy.tobytes()).digest() for copy in each.copies]
            index["digests"].append(digest(sorted(checksums)))
            index["identities"].append(packed_identities(each.identities).astype(">u8").tobytes().hex())
            index["part_counts"].append(list(each.part_counts))
    status = path.stat()
    array = {"file": path.name, "bytes": status.st_size, "written": status.st_mtime_ns, "crc": crc}
    return index | array | {"shape": list(image.shape), "dtype": image.dtype.str}
