"""CIFAR-FS (Bertinetto et al. 2019): the classes of CIFAR-100 (Krizhevsky 2009), divided as 64, 16 and 20."""

import tarfile
from pathlib import Path, PurePosixPath

import numpy as np

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import track
from fewshot_jax.data.cache import stamp
from fewshot_jax.data.collection import Decoded, DecodedClasses, collect_splits, decode, without_clashes
from fewshot_jax.data.downloads import files_of, obtain, reading
from fewshot_jax.data.image_set import Part, Splits
from fewshot_jax.errors import UserError

URL = "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz"
CHECKSUM = "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"
CLASS_COUNT, IMAGES_PER_CLASS = 100, 600
# fmt: off
VALIDATION_CLASSES = (
    "beaver", "beetle", "butterfly", "camel", "cattle", "crab", "crocodile", "flatfish", "lamp", "maple_tree",
    "motorcycle", "otter", "sea", "shark", "television", "tractor",
)
TEST_CLASSES = (
    "baby", "bed", "bicycle", "chimpanzee", "fox", "leopard", "man", "pickup_truck", "plain", "poppy", "rocket", "rose",
    "snail", "sweet_pepper", "table", "telephone", "wardrobe", "whale", "woman", "worm",
)
# fmt: on
_NAMES, _RECORD_FILES = "fine_label_names.txt", ("train.bin", "test.bin")
_RECORD = np.dtype([("superclass", "u1"), ("label", "u1"), ("image", "u1", (3, 32, 32))])


def load_cifar_fs(config: DataConfig, ways: int) -> Splits:
    """The published split, less the few images that are copies or stand under two labels."""
    if config.split != "shuffled" or config.test_classes or config.validation_classes:
        raise UserError("CIFAR-FS has one split, its published one: leave data.split and the class counts unset.")
    location = obtain("cifar_fs", URL, CHECKSUM)
    parts = dict.fromkeys(VALIDATION_CLASSES, Part.VALIDATION) | dict.fromkeys(TEST_CLASSES, Part.TEST)

    def classes() -> DecodedClasses:
        names, records = _read(location)
        decoded: dict[str, list[Decoded]] = {name: [] for name in names}
        for record in track(records, len(records), "Reading CIFAR-100"):
            name = names[record["label"]]
            image = record["image"].transpose(1, 2, 0)
            decoded[name].append(decode(image, config, part=parts.get(name, Part.TRAIN)))
        return without_clashes(decoded)

    return collect_splits(classes, stamp(files_of(location), location.parent), location, config, ways)


def _read(location: Path) -> tuple[list[str], np.ndarray]:
    """The classes' names and all records, from the archive or its unpacked folder."""
    wanted = (_NAMES, *_RECORD_FILES)
    with reading(location):
        if location.is_dir():
            members = {file.name: file.read_bytes() for file in files_of(location) if file.name in wanted}
        else:
            with tarfile.open(location) as archive:
                streams = ((PurePosixPath(member.name).name, archive.extractfile(member)) for member in archive)
                members = {name: stream.read() for name, stream in streams if stream and name in wanted}
    names = members.get(_NAMES, b"").decode(errors="replace").split()
    content = b"".join(members.get(name, b"") for name in _RECORD_FILES)
    records = np.frombuffer(content, _RECORD, len(content) // _RECORD.itemsize)
    has_names = len(names) == len(set(names)) == CLASS_COUNT and set(VALIDATION_CLASSES + TEST_CLASSES) <= set(names)
    if not has_names or np.bincount(records["label"]).tolist() != [IMAGES_PER_CLASS] * CLASS_COUNT:
        raise UserError(
            f"{location} is not the binary version of CIFAR-100, whole: it needs {', '.join(wanted)},"
            f" with {IMAGES_PER_CLASS} images each of {CLASS_COUNT} classes."
        )
    return names, records
