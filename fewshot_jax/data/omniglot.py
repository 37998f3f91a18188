"""Omniglot (Lake, Salakhutdinov and Tenenbaum 2015) and its three splits."""

import dataclasses
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import track
from fewshot_jax.data.cache import Classes, cached_image_set, digest, stamp
from fewshot_jax.data.collection import as_listed, decode
from fewshot_jax.data.downloads import files_of, obtain, read_archive
from fewshot_jax.data.image_set import ImageSet, Splits, shuffled_order, split_classes
from fewshot_jax.data.images import pixel_format
from fewshot_jax.errors import UserError

BASE_URL = "https://github.com/brendenlake/omniglot/raw/master/python/"
BACKGROUND, EVALUATION, RUNS = "images_background.zip", "images_evaluation.zip", "one-shot-classification/all_runs.zip"
CHECKSUMS = {
    BACKGROUND: "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
    EVALUATION: "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
    RUNS: "437c1eeab0af8484112e1b4cc0f3d541ec727f7c47b9b202da738af9dfd6c325",
}
# Classes, and drawings of each: a user's own copy is checked by its contents.
CONTENTS = {BACKGROUND: (964, 20), EVALUATION: (659, 20), RUNS: (400, 2)}
VALIDATION_ALPHABETS = ("Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)")
TEST_CLASSES, VALIDATION_CLASSES, RUN_WAYS = 423, 100, 20

Members = dict[PurePosixPath, bytes]
Listing = Iterator[tuple[str, list[PurePosixPath]]]


def load_omniglot(config: DataConfig, ways: int) -> Splits:
    """The characters, divided as `data.split` says."""
    if config.split == "images" or config.test_classes or config.validation_classes:
        raise UserError("Omniglot's splits are fixed: set only data.split, to shuffled, vinyals or lake.")
    everything = _load([BACKGROUND, EVALUATION], _characters, config)
    order = list(range(len(everything.names)))
    validation = [index for index, group in enumerate(everything.groups) if group in VALIDATION_ALPHABETS]
    if config.split == "shuffled":
        order = shuffled_order(everything.names)
        validation = order[-TEST_CLASSES - VALIDATION_CLASSES : -TEST_CLASSES]
    test = order[CONTENTS[BACKGROUND][0] :] if config.split == "lake" else order[-TEST_CLASSES:]
    splits = dataclasses.replace(split_classes(everything, validation, test, config), is_published=True)
    if config.split != "lake":
        return splits

    runs = _load([RUNS], _run_pairs, config)
    episodes = np.arange(len(runs.images)).reshape(-1, RUN_WAYS, 2)
    runs = dataclasses.replace(runs, fixed_episodes=episodes, drawn_from=splits.test.names)
    return dataclasses.replace(splits, test=runs)


def _characters(members: Members) -> Listing:
    drawings = (path for path in members if path.suffix == ".png")
    for name, paths in itertools.groupby(drawings, lambda path: "/".join(path.parts[-3:-1])):
        yield name, list(paths)


def _run_pairs(members: Members) -> Listing:
    """Each run's characters, as the example and then the test drawing."""
    for path in members:
        if path.name == "class_labels.txt":
            for line in members[path].decode().splitlines():
                pair = [path.parent.parent / name for name in reversed(line.split())]
                yield f"{path.parent.name}/{pair[0].stem}", [each for each in pair if each in members]


def _load(archives: Iterable[str], listing: Callable[[Members], Listing], config: DataConfig) -> ImageSet:
    locations = {archive: obtain("omniglot", BASE_URL + archive, CHECKSUMS[archive]) for archive in archives}

    def decode_archive(archive: str, location: Path) -> Classes:
        members = read_archive(location, (".png", ".txt"))
        classes, (count, drawings) = list(listing(members)), CONTENTS[archive]
        if [len(paths) for _, paths in classes] != [drawings] * count:
            found = sum(len(paths) for _, paths in classes)
            raise UserError(f"{location} holds {found:,} drawings, not {drawings} each of {count} characters.")
        for name, paths in track(classes, count, f"Reading {location.name}"):
            streams = ((io.BytesIO(members[path]), f"{location}/{path}") for path in paths)
            yield as_listed(name, (decode(stream, config, origin) for stream, origin in streams))

    return cached_image_set(
        [*locations, pixel_format(config)],
        digest(stamp(files_of(location), location.parent) for location in locations.values()),
        lambda: itertools.chain.from_iterable(itertools.starmap(decode_archive, locations.items())),
        list(locations.values()),
    )
