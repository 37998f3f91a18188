"""What reading images costs, and what wide samples do to accuracy.

python benchmarks/reading.py photos        # CPU time for a 12-megapixel JPEG
python benchmarks/reading.py giants        # peak memory for 200-megapixel files on eight threads
python benchmarks/reading.py depths DIR    # accuracy on a folder of classes, stored in other types
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.folder import class_files
from fewshot_jax.data.identity import image_identity, read_identified
from fewshot_jax.data.images import read_image, read_pixels

COLOUR = DataConfig(size=224, channels=3)
GIANT = (20_000, 10_000)
DRAWS, SHOTS = 10, 5
STORED: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "8 bits": lambda levels: levels.astype(np.uint8),
    "10 bits": lambda levels: np.rint(levels / 255 * 1023).astype(np.uint16),
    "12 bits": lambda levels: np.rint(levels / 255 * 4095).astype(np.uint16),
    "float, 0 to 1": lambda levels: (levels / 255).astype(np.float32),
    "signed, -2048 to 2032": lambda levels: (levels * 16 - 2048).astype(np.int16),
}


def photos(scratch: Path) -> None:
    rng = np.random.default_rng(0)
    files = [scratch / f"{index}.jpg" for index in range(8)]
    for file in files:
        Image.fromarray(rng.integers(0, 256, (600, 800, 3), np.uint8)).resize((4000, 3000)).save(file, quality=90)
    steps = {
        "pixels": lambda file: read_pixels(file, COLOUR),
        "identity, the first time": image_identity,
        "identity, again": image_identity,
    }
    for name, step in steps.items():
        start = time.process_time()
        list(map(step, files))
        print(f"{name}: {(time.process_time() - start) / len(files) * 1000:.0f} ms of CPU time")


def write_giants(scratch: Path) -> None:
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGBA", GIANT, (200, 30, 30, 128)).save(scratch / "turned.png", compress_level=1, exif=exif)
    Image.new("RGB", GIANT, "teal").save(scratch / "photo.jpg")
    samples = np.broadcast_to(np.arange(GIANT[0], dtype=np.uint16)[:, None] % 4096, (*GIANT[::-1], 3))
    tifffile.imwrite(scratch / "wide.tif", samples, compression="zstd", rowsperstrip=64)


def giants(scratch: Path) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:  # Its memory must not count.
        apart.submit(write_giants, scratch).result()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda file: read_identified(file, COLOUR), sorted(scratch.iterdir()) * 2))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB")


def depths(folder: Path) -> None:
    """The default classifier, on the same draws for each way of storing the pictures."""
    from fewshot_jax import FewShotClassifier

    classes = class_files(folder)
    labels = np.repeat(np.arange(len(classes)), [len(files) for files in classes.values()])
    pictures = [np.asarray(read_image(file), float) for files in classes.values() for file in files]
    for name, store in STORED.items():
        images = [store(picture) for picture in pictures]
        same = np.mean([np.array_equal(read_image(image), each) for image, each in zip(images, pictures, strict=True)])
        rng, accuracies = np.random.default_rng(0), []
        for _ in range(DRAWS):
            shots = np.concatenate([rng.permutation(np.flatnonzero(labels == each))[:SHOTS] for each in set(labels)])
            queries = np.setdiff1d(np.arange(len(labels)), shots)
            classifier = FewShotClassifier().fit([images[index] for index in shots], labels[shots])
            accuracies.append(classifier.score([images[index] for index in queries], labels[queries]))
        print(f"{name}: accuracy {np.mean(accuracies):.1%}; {same:.0%} of the pictures come out exactly as in 8 bits")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["photos", "giants", "depths"])
    parser.add_argument("folder", nargs="?", type=Path)
    arguments = parser.parse_args()
    if arguments.part == "depths":
        depths(arguments.folder)
    else:
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as cache:
            os.environ["FEWSHOT_JAX_CACHE"] = cache
            {"photos": photos, "giants": giants}[arguments.part](Path(scratch))
