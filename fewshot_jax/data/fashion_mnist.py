"""Fashion-MNIST (Xiao, Rasul and Vollgraf 2017). Its parts hold different images of the same ten classes."""

import dataclasses
import gzip
import math
import struct
from pathlib import Path

import numpy as np

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.cache import Classes, cached_image_set, stamp
from fewshot_jax.data.collection import as_listed, decode
from fewshot_jax.data.downloads import obtain, reading
from fewshot_jax.data.image_set import Splits, split_images
from fewshot_jax.data.images import pixel_format
from fewshot_jax.errors import UserError

BASE_URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
}
CLASSES = ("T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
TRAINING_IMAGES, VALIDATION_IMAGES, TEST_IMAGES = 60_000, 5_000, 10_000


def load_fashion_mnist(config: DataConfig, ways: int) -> Splits:
    """The published test images, with the last 5,000 training images for validation."""
    if config.split in ("vinyals", "lake") or config.test_classes or config.validation_classes:
        raise UserError("Fashion-MNIST has one split, by images: use data.split=images and no class counts.")
    files = [obtain("fashion_mnist", BASE_URL + name, checksum) for name, checksum in CHECKSUMS.items()]
    train_labels, test_labels = _read_idx(files[1], TRAINING_IMAGES), _read_idx(files[3], TEST_IMAGES)

    def classes() -> Classes:
        train, test = _read_idx(files[0], TRAINING_IMAGES, 28, 28), _read_idx(files[2], TEST_IMAGES, 28, 28)
        for label, name in enumerate(CLASSES):
            images = np.concatenate([train[train_labels == label], test[test_labels == label]])
            yield as_listed(name, (decode(image, config) for image in images))

    everything = cached_image_set([pixel_format(config)], stamp(files, files[0].parent), classes, files)
    splits = split_images(everything, np.bincount(train_labels[-VALIDATION_IMAGES:]), np.bincount(test_labels), config)
    return dataclasses.replace(splits, is_published=True)


def _read_idx(file: Path, *shape: int) -> np.ndarray:
    with reading(file):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    header = struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape)
    if not content.startswith(header) or len(content) != len(header) + math.prod(shape):
        raise UserError(f"{file} is truncated, or is not Fashion-MNIST's array of shape {shape}.")
    return np.frombuffer(content, np.uint8, offset=len(header)).reshape(shape)
