"""When training on a user's examples helps: each preset's verdict on folders with a subfolder for each class.

python -m benchmarks.own_training FOLDER ... [--images 6 25] [--presets dinov2_triplet]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import common
from fewshot_jax.command import prepare_process
from fewshot_jax.config import load_config, updated
from fewshot_jax.evaluation.results import Result
from fewshot_jax.evaluation.scoring import build_protocol
from fewshot_jax.models.untrained import untrained_config
from fewshot_jax.training import train
from fewshot_jax.training.cross_validation import cross_validate

PRESETS = ("dinov2_triplet", "dinov2_compare", "dinov2_finetune")


def all_of(folder: Path, images: int) -> dict[str, object]:
    return {"data.source": str(folder), "data.split": "none", "data.images_per_class": images}


def verdict(preset: str, folder: Path, images: int) -> Result:
    with tempfile.TemporaryDirectory() as workdir:
        return train(load_config(preset, all_of(folder, images)), workdir)


def without_training(folder: Path, images: int) -> list[float]:
    """The accuracy on the same folds of the nearest prototype, from which training starts, and of the default head."""
    config = updated(untrained_config("dinov2-small"), all_of(folder, images) | {"head": "cosine"})
    protocol = build_protocol(config)
    examples = protocol.load_splits(config.episode.ways).train
    result = cross_validate(config, examples, protocol.inputs(examples), train_on=lambda _: {})
    return [result.accuracy, result.untrained_accuracy]


def cell(result: Result) -> str:
    return f"{100 * result['accuracy']:.1f}" + ("" if result["verdict"] == "unclear" else f" ({result['verdict']})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--images", nargs="+", type=int, default=[6, 25], help="of each class")
    parser.add_argument("--presets", nargs="*", default=PRESETS)
    arguments = parser.parse_args()
    prepare_process()
    common.print_machine()
    common.print_header(["Set", "Images a class", "Nearest prototype", "Default head", *arguments.presets])
    for images in arguments.images:
        accuracies = []
        for folder in arguments.folders:
            results = [verdict(preset, folder, images) for preset in arguments.presets]
            untrained = without_training(folder, images)
            accuracies.append([*untrained, *(result["accuracy"] for result in results)])
            common.print_row(folder.name, images, *(f"{100 * each:.1f}" for each in untrained), *map(cell, results))
        common.print_row("Mean", images, *(f"{100 * mean:.1f}" for mean in np.mean(accuracies, 0)))


if __name__ == "__main__":
    main()
