"""When training on a user's examples helps: each preset's verdict on folders with a subfolder for each class.

python -m benchmarks.own_training FOLDER ... [--images 6 25] [--presets dinov2_triplet] [--set key=value ...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import common
from fewshot_jax.command import prepare_process
from fewshot_jax.config import load_config, parse_overrides
from fewshot_jax.evaluation.results import Result
from fewshot_jax.training import train

PRESETS = ("dinov2_triplet", "dinov2_compare", "dinov2_finetune")


def verdict(preset: str, folder: Path, images: int, overrides: list[str]) -> Result:
    settings = {"data.source": str(folder), "data.split": "none", "data.images_per_class": images}
    with tempfile.TemporaryDirectory() as workdir:
        return train(load_config(preset, settings | parse_overrides(overrides)), workdir)


def cell(result: Result) -> str:
    return f"{100 * result['accuracy']:.1f}" + ("" if result["verdict"] == "unclear" else f" ({result['verdict']})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--images", nargs="+", type=int, default=[6, 25], help="of each class")
    parser.add_argument("--presets", nargs="+", default=PRESETS)
    parser.add_argument("--set", nargs="+", default=[], metavar="key=value", help="settings for every preset")
    arguments = parser.parse_args()
    prepare_process()
    common.print_machine()
    common.print_header(["Set", "Images a class", "Untrained", *arguments.presets])
    for images in arguments.images:
        accuracies = []
        for folder in arguments.folders:
            results = [verdict(preset, folder, images, arguments.set) for preset in arguments.presets]
            untrained = results[0]["untrained_accuracy"]
            accuracies.append([untrained, *(result["accuracy"] for result in results)])
            common.print_row(folder.name, images, f"{100 * untrained:.1f}", *map(cell, results))
        common.print_row("Mean", images, *(f"{100 * mean:.1f}" for mean in np.mean(accuracies, 0)))


if __name__ == "__main__":
    main()
