"""Time and memory of each command, at a usual size and a much larger one."""

import argparse
import functools
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import common


def row(name: str, outcome: common.Outcome, note: str = "") -> None:
    common.print_row(name, f"{outcome.seconds:.1f}", f"{outcome.peak_gigabytes:.2f}", note)


def write_noise(folder: Path, classes: int, each: int, seed: int = 0) -> Path:
    for label in range(classes):
        (folder / str(label)).mkdir(parents=True)
        for index, pixels in enumerate(np.random.default_rng([seed, label]).integers(0, 256, (each, 28, 28), np.uint8)):
            Image.fromarray(pixels).save(folder / str(label) / f"{index}.png")
    return folder


def one_step(run: Path) -> common.Outcome:
    short = "train.steps=1", "eval.split=validation", "eval.episodes=2"
    return common.run_module("fewshot_jax.train", "--config", "rcn_omniglot_20way_1shot", "--workdir", run, *short)


@functools.cache
def compare_model(scratch: Path) -> Path:
    one_step(scratch / "compare")
    return scratch / "compare"


def start_up(scratch: Path) -> None:
    row("`train --help`", common.run_module("fewshot_jax.train", "--help"))
    compare_model(scratch)  # Warms the caches.
    start, outcome = time.time(), one_step(scratch / "warm")
    first_step = (scratch / "warm" / "metrics.jsonl").stat().st_mtime - start
    row("One step of `rcn_omniglot_20way_1shot`, warm caches", outcome, f"step done after {first_step:.1f} s")


def train_on_noise(classes: int, run: str) -> None:
    """Trains on a cached array of 20 images a class, which spares writing that many files first."""
    from fewshot_jax.cli import train
    from fewshot_jax.data import sources
    from fewshot_jax.data.cache import cached_image_set
    from fewshot_jax.data.image_set import split_by_share

    def noise() -> object:
        return (
            (str(label), np.random.default_rng(label).integers(0, 256, (20, 28, 28, 1), np.uint8))
            for label in range(classes)
        )

    images = cached_image_set(["noise", classes], "noise", noise)
    sources.BUILT_IN["noise"] = lambda config, ways: split_by_share(images, config, ways)
    short = ["train.steps=300", "train.log_every=10", "train.validation_episodes=2", "eval.episodes=2"]
    sys.exit(train.main(["--config", "rcn_omniglot_5way_1shot", "--workdir", run, "data.source=noise", *short]))


def datasets(scratch: Path) -> None:
    for classes in (1623, 30_000):
        run = scratch / f"noise{classes}"
        outcome = common.run_module(
            "benchmarks.scale", "--noise", classes, run, FEWSHOT_JAX_CACHE=str(scratch / "cache")
        )
        step = statistics.median(common.step_milliseconds(common.read_log(run)))
        row(
            f"300 steps on {20 * classes:,} images ({20 * classes * 784 / 1e9:.2f} GB)",
            outcome,
            f"{step:.1f} ms a step",
        )


def classes(scratch: Path) -> None:
    compare = compare_model(scratch)
    for count in (100, 1000):
        support, queries = write_noise(scratch / f"s{count}", count, 5), write_noise(scratch / f"q{count}", count, 10)
        for name, model in (("prototype", "omniglot"), ("compare", compare)):
            outcome = common.run_module(
                "fewshot_jax.predict", "--model", model, "--support", support, "--json", queries
            )
            row(f"`predict`, {name} model, {count:,} classes, {10 * count:,} queries", outcome)


def others(scratch: Path) -> None:
    row("`list`", common.run_module("fewshot_jax", "list"))
    for times in (1, 10):
        episodes = f"eval.episodes={600 * times}"
        row(f"`evaluate omniglot {episodes}`", common.run_module("fewshot_jax.evaluate", "omniglot", episodes))
        episodes, small = (
            f"eval.episodes={60 * times}",
            (compare_model(scratch), "eval.split=validation", "episode.ways=5"),
        )
        row(
            f"`pictures` of a compare model, `{episodes}`",
            common.run_module("fewshot_jax.pictures", *small, episodes, "--out", scratch),
        )
        images = write_noise(scratch / f"images{times}", 20 * times, 5)
        outputs = "--save", scratch / "saved", "--export", scratch / "exported", "--sheet", scratch / "sheet.png"
        outcome = common.run_module("fewshot_jax.predict", "--model", "omniglot", "--support", images, images, *outputs)
        row(f"`predict --save --export --sheet`, {100 * times:,} images", outcome)


def checking(scratch: Path) -> None:
    """The default model reads small pictures here, so that its embedding does not hide the rest."""
    for classes, each, heaped in ((3, 5, 10), (100, 10, 5000)):
        examples = write_noise(scratch / f"examples{classes}", classes, each)
        heap, saved = (
            write_noise(scratch / f"heap{classes}", 1, heaped, seed=classes),
            scratch / f"{classes}.safetensors",
        )
        page, loaded = scratch / "page.html", ("--classifier", saved)
        commands = {
            "predict --save": ("predict", "--size", 56, "--support", examples, "--save", saved),
            "check --page": ("check", saved, "--page", page),
            "predict --sort --page": ("predict", *loaded, heap, "--sort", scratch / f"sorted{classes}", "--page", page),
            "suggest": ("suggest", *loaded, heap),
            "edit": ("edit", saved, "--remove", 0, "--rename", 1, "one"),
            "predict --export FILE.onnx": ("predict", *loaded, "--export", scratch / "exported.onnx"),
        }
        for name, words in commands.items():
            row(
                f"`{name}`", common.run_module("fewshot_jax", *words), f"{classes * each:,} examples, {heaped:,} photos"
            )
    for episodes in (20, 6000):
        words = "compare", "omniglot", "head=prototype,ridge,tim", "episode.ways=5", f"eval.episodes={episodes}"
        row("`compare`, three heads", common.run_module("fewshot_jax", *words), f"{episodes:,} episodes")


def segmentation(scratch: Path) -> None:
    shutil.unpack_archive(next(Path(os.environ["FEWSHOT_JAX_DATA"], "icoseg").glob("*.zip")), scratch)
    photos = sorted(scratch.glob("*/images/025*planes/*.jpg"))
    mask = next(scratch.glob(f"*/ground_truth/025*planes/{photos[0].stem}.png"))
    for count in (2, 20, 200):
        (folder := scratch / f"photos{count}").mkdir()
        for index in range(count):
            shutil.copy(photos[index % len(photos)], folder / f"{index}.jpg")
        for name, words in (("segment", ()), ("segment --example", ("--example", photos[0], mask))):
            outcome = common.run_module("fewshot_jax.segment", folder, "--out", scratch / f"masks{count}", *words)
            row(f"`{name}`, {count} photos", outcome)


def main() -> None:
    parts = {part.__name__: part for part in (start_up, datasets, classes, checking, segmentation, others)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=parts, choices=parts)
    parser.add_argument("--noise", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.noise:
        train_on_noise(int(arguments.noise[0]), arguments.noise[1])
    common.print_machine()
    common.print_header(["Command", "Seconds", "Peak GB", ""])
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
