"""Decoded images and features on disk, memory-mapped, and rebuilt when their files change."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from filelock import FileLock

from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.files import cache_folder, replacing, write_whole

# Each class's name and its images, one array each.
Classes = Iterable[tuple[str, Iterable[np.ndarray]]]

# Raise this when decoding changes, so that no one is served arrays from the old code.
_VERSION = 1


def digest(parts: Iterable[object]) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(repr(part).encode())
    return hasher.hexdigest()[:24]


def stamp(files: Iterable[Path]) -> str:
    """Changes when a file does. The change time catches a copy that kept its modification time."""
    statuses = ((str(file), file.stat()) for file in files)
    return digest((name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in statuses)


def in_content_order(images: Iterable[np.ndarray]) -> list[np.ndarray]:
    """The same images give the same run, whatever they are called and however they were stored."""
    return sorted(images, key=lambda image: hashlib.sha256(image.tobytes()).digest())


def cached_image_set(identity: Iterable[object], content: str, build: Callable[[], Classes]) -> ImageSet:
    """One entry for each `identity`, which `build` replaces when `content` differs from last time."""
    folder = cache_folder() / "arrays" / digest([_VERSION, *identity])
    folder.mkdir(parents=True, exist_ok=True)
    array_path, index_path = folder / f"{content}.bin", folder / f"{content}.json"
    with FileLock(folder.with_suffix(".lock")):
        if not (index_path.exists() and array_path.exists()):
            for stale in folder.iterdir():
                stale.unlink()
            write_whole(index_path, json.dumps(_write_array(array_path, build())).encode())
        index = json.loads(index_path.read_bytes())
        counts = np.array(index["counts"])
        images = np.memmap(array_path, index["dtype"], "r", shape=(counts.sum(), *index["shape"]))
    return ImageSet(images, index["names"], index["digests"], np.cumsum(counts) - counts, counts)


def _write_array(path: Path, classes: Classes) -> dict[str, object]:
    names, counts, digests = [], [], []
    with replacing(path) as stream:
        for name, images in classes:
            checksums = []
            for image in images:
                content = image.tobytes()
                stream.write(content)
                checksums.append(hashlib.sha256(content).digest())
            names.append(name)
            counts.append(len(checksums))
            digests.append(digest(sorted(checksums)))
    return {"names": names, "counts": counts, "digests": digests, "shape": image.shape, "dtype": image.dtype.str}
