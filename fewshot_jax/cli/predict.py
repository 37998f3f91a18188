"""Classify images from a few examples of each class.

  fewshot-jax predict --support examples/ new/ photo.jpg
  fewshot-jax predict --support examples/ --save pets.safetensors
  fewshot-jax predict --classifier pets.safetensors --report labelled/

The exit status is 1 if some images could not be read; the rest are still classified.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fewshot_jax import command
from fewshot_jax.errors import UserError

if TYPE_CHECKING:
    from fewshot_jax.inference.classifier import FewShotClassifier


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.new_parser("predict", __doc__)
    add, path = parser.add_argument, command.user_path
    add("images", nargs="*", default=[], type=path, metavar="IMAGE_OR_DIR")
    add("--support", type=path, metavar="DIR", help="the examples: a subfolder for each class")
    add("--classifier", type=path, metavar="FILE", help="a saved classifier; --support adds to it")
    add("--model", help="a run's folder or a ready model (default: dinov2-small)")
    add("--size", type=int, help="pixels a side for DINOv2, a multiple of 14 (default: 224)")
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", dest="form", action="store_const", const="json", help="a line of JSON for each image")
    forms.add_argument("--csv", dest="form", action="store_const", const="csv", help="CSV with a header")
    add("--report", type=path, metavar="DIR", help="accuracy and confusions on a folder laid out like --support")
    add("--sheet", type=path, metavar="FILE", help="a PNG or JPEG of each image beside its nearest example")
    add("--save", type=path, metavar="FILE", help="save the fitted classifier")
    add("--export", type=path, metavar="FILE", help="export it as a program that needs only JAX")
    parser.set_defaults(form="table")
    return command.run(parser, _predict, argv)


def _predict(arguments: argparse.Namespace) -> int:
    from fewshot_jax.console import console
    from fewshot_jax.data.folder import class_files, expand_images
    from fewshot_jax.inference import output

    _check_arguments(arguments)
    truths = _labelled(class_files(arguments.report)) if arguments.report else {}
    files = list(truths) or expand_images(arguments.images)
    examples = _labelled(class_files(arguments.support)) if arguments.support else {}
    _check_files(arguments, files, list(examples))

    classifier = _fitted(arguments, examples)
    if arguments.report and (shared := {str(file.resolve()) for file in files} & set(classifier.paths_)):
        raise UserError(f"{min(shared)} is one of the examples, so a report on it would mean nothing.")
    rows: list[output.Row] = []
    nearest: list[str | None] = []

    def classified() -> Iterator[output.Row]:
        for file, result in zip(files, classifier.stream(files), strict=True):
            if isinstance(result, UserError):
                console.print(f"error: {result}")
                continue
            rows.append(output.Row(str(file), result.label, result.score, result.known))
            if arguments.sheet:
                nearest.append(classifier.paths_[classifier.nearest_example(result)])
            yield rows[-1]

    labels = [str(label) for label in classifier.classes_.tolist()]
    if arguments.report:
        true_labels = [truths[Path(row.path)] for row in classified()]
        output.write_report(sys.stdout, output.report(true_labels, rows, labels), arguments.form, labels)
    elif files:
        output.write_rows(sys.stdout, classified(), arguments.form, labels)
    if arguments.sheet and rows:
        output.save_contact_sheet(arguments.sheet, rows, nearest)
    return int(len(rows) < len(files))


def _labelled(classes: dict[str, list[Path]]) -> dict[Path, str]:
    return {file: name for name, files in classes.items() for file in files}


def _check_arguments(arguments: argparse.Namespace) -> None:
    if not (arguments.support or arguments.classifier):
        raise UserError("Give examples with --support, or a saved --classifier.")
    if arguments.classifier and (arguments.model or arguments.size):
        raise UserError("A saved classifier has its own model and size: leave out --model and --size.")
    if arguments.report and arguments.images:
        raise UserError("--report classifies its own folder: give no other images with it.")
    if not (arguments.images or arguments.report or arguments.save or arguments.export):
        raise UserError("There is nothing to do: give images to classify, --report, --save or --export.")


def _check_files(arguments: argparse.Namespace, queries: list[Path], examples: list[Path]) -> None:
    from fewshot_jax.files import check_writable

    outputs = [path for path in (arguments.sheet, arguments.save, arguments.export) if path]
    inputs = {file.resolve() for file in queries + examples} if outputs else set()
    for path in outputs:
        if path.resolve() in inputs:
            raise UserError(f"{path} is one of the input images, and would be overwritten.")
        check_writable(path)
    if arguments.sheet:
        from fewshot_jax.plots.sheet import MOST_CELLS

        if arguments.sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
            raise UserError(f"--sheet must end in .png or .jpg, unlike {arguments.sheet}.")
        if len(queries) > MOST_CELLS:
            raise UserError(f"A sheet holds at most {MOST_CELLS:,} images, not {len(queries):,}.")


def _fitted(arguments: argparse.Namespace, examples: dict[Path, str]) -> "FewShotClassifier":
    from fewshot_jax.inference.classifier import FewShotClassifier

    if arguments.classifier:
        classifier = FewShotClassifier.load(arguments.classifier)
        held = set(classifier.paths_)
        if repeated := [file for file in examples if str(file.resolve()) in held]:
            raise UserError(f"{repeated[0]} is already an example. Add only new images, or fit without --classifier.")
    else:
        classifier = FewShotClassifier(arguments.model or "dinov2-small", arguments.size)
    if examples:
        classifier.partial_fit(examples.keys(), examples.values())
    if arguments.save:
        classifier.save(arguments.save)
    if arguments.export:
        classifier.export(arguments.export)
    return classifier
