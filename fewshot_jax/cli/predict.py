"""Classify images from a few examples of each class.

  fewshot-jax predict --support examples/ new/ photo.jpg
  fewshot-jax predict --support examples/ new/ --sort sorted/ --page predictions.html
  fewshot-jax predict --support examples/ --save pets.safetensors --export pets.onnx
  fewshot-jax predict --classifier pets.safetensors --report labelled/

The exit status is 1 if some images could not be read; the rest are still classified.
"""

import argparse
import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewshot_jax import command
from fewshot_jax.cli import fitting
from fewshot_jax.errors import UserError

if TYPE_CHECKING:
    from fewshot_jax.inference.learner import Learner


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.new_parser("predict", __doc__)
    add, path = parser.add_argument, command.user_path
    add("images", nargs="*", default=[], type=path, metavar="IMAGE_OR_DIR")
    fitting.add_sources(parser)
    fitting.add_settings(parser)
    fitting.add_forms(parser)
    add("--report", type=path, metavar="DIR", help="accuracy and confusions on other images, given like --support")
    add("--page", type=path, metavar="FILE.html", help="a page of the predictions, from least to most sure")
    add("--sheet", type=path, metavar="FILE", help="a PNG or JPEG of each image beside its nearest example")
    add("--sort", type=path, metavar="DIR", help="copy each image into a subfolder for its class")
    add("--unsure-below", type=float, metavar="SCORE", help="the score under which --sort puts an image apart (0.7)")
    add("--save", type=path, metavar="FILE", help="save the fitted classifier")
    add("--export", type=path, metavar="FILE", help="export it: FILE.onnx for ONNX Runtime, any other name for JAX")
    add("--int8", action="store_true", help="keep all of the ONNX file's large weights in 8 bits")
    command.add_overwrite(parser)
    return command.run(parser, _predict, argv)


def _predict(arguments: argparse.Namespace) -> int:
    from fewshot_jax.storage.outputs import updating

    _check_arguments(arguments)
    files, truths = fitting.labelled_files(arguments.report) if arguments.report else (_queries(arguments), [])
    examples, labels = fitting.labelled_files(arguments.support)
    _check_outputs(arguments, files, examples)

    # Another command may be adding to the same file.
    with updating(arguments.save) if arguments.save and arguments.classifier else contextlib.nullcontext():
        classifier = fitting.fitted(arguments, examples, labels)
        if arguments.save:
            classifier.save(arguments.save, overwrite=arguments.overwrite)
    fitting.print_estimate(arguments, classifier)
    if arguments.report:
        from fewshot_jax.inference.reporting import held_out

        kept = held_out(classifier, files, truths)
        files, truths = [files[index] for index in kept], [truths[index] for index in kept]
    if arguments.export:
        classifier.export(arguments.export, int8=arguments.int8, overwrite=arguments.overwrite)
    return _classify(arguments, classifier, files, truths)


def _classify(arguments: argparse.Namespace, classifier: "Learner", files: list[Path], truths: list[str]) -> int:
    from fewshot_jax.console import console
    from fewshot_jax.inference import output

    rows: dict[int, output.Row] = {}
    predictions: list[Any] = []  # With their features, so only where pictures need them.

    def classified() -> Iterator[output.Row]:
        for index, result in enumerate(classifier.stream(files)):
            if isinstance(result, UserError):
                console.print(f"error: {result}")
                continue
            rows[index] = output.Row(str(files[index]), result.label, result.score, result.known)
            if arguments.page or arguments.sheet:
                predictions.append(result)
            yield rows[index]

    labels = [str(label) for label in classifier.classes_.tolist()]
    if arguments.report:
        from fewshot_jax.inference.reporting import report

        answers = list(classified())
        truths = [truths[index] for index in rows]
        output.write_report(sys.stdout, report(truths, answers, labels), arguments.form, labels)
    elif files:
        output.write_rows(sys.stdout, classified(), arguments.form, labels)

    read, overwrite = [files[index] for index in rows], arguments.overwrite
    if arguments.sort:
        from fewshot_jax.inference.sorting import sort_photos

        sort_photos(arguments.sort, classifier, read, list(rows.values()), _unsure_below(arguments))
    if arguments.sheet and rows:
        nearest = [classifier.nearest_example(each) for each in predictions]
        examples = [None if index is None else classifier.paths_[index] for index in nearest]
        output.save_contact_sheet(arguments.sheet, list(rows.values()), examples, overwrite)
    if arguments.page:
        from fewshot_jax.inference.page.writing import save_page

        known_truths = fitting.own_labels(classifier, truths) or None
        save_page(arguments.page, classifier, read, known_truths, predictions=predictions, overwrite=overwrite)
    return int(len(rows) < len(files))


def _queries(arguments: argparse.Namespace) -> list[Path]:
    """The images to classify, without what this very command left in their folder when it last ran."""
    from fewshot_jax.data.folder import expand_images
    from fewshot_jax.storage.outputs import is_own

    def is_earlier_output(file: Path, given: Path) -> bool:
        if arguments.sheet and file.resolve() == arguments.sheet.resolve():
            return is_own(file, "sheet")
        if arguments.sort and _is_within(arguments.sort, given) and _is_within(file, arguments.sort):
            return is_own(file, "copy")
        return False

    return [file for given in arguments.images for file in expand_images([given]) if not is_earlier_output(file, given)]


def _is_within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _unsure_below(arguments: argparse.Namespace) -> float:
    from fewshot_jax.inference.sorting import UNSURE_BELOW

    return UNSURE_BELOW if arguments.unsure_below is None else arguments.unsure_below


def _check_arguments(arguments: argparse.Namespace) -> None:
    fitting.check_sources(arguments)
    has_queries = arguments.images or arguments.report
    if arguments.report and arguments.images:
        raise UserError("--report classifies its own folder: give no other images with it.")
    if (arguments.sort or arguments.sheet) and not has_queries:
        raise UserError("--sort and --sheet need images to classify.")
    if not (has_queries or arguments.save or arguments.export or arguments.page):
        raise UserError("There is nothing to do: give images to classify, --report, --page, --save or --export.")
    if arguments.int8 and not arguments.export:
        raise UserError("--int8 is for --export FILE.onnx.")
    if arguments.unsure_below is not None and not arguments.sort:
        raise UserError("--unsure-below is for --sort DIR.")


def _check_outputs(arguments: argparse.Namespace, queries: list[Path], examples: list[Path]) -> None:
    from fewshot_jax.storage.outputs import Kind, check_outputs

    outputs: list[tuple[Path, Kind]] = []
    if arguments.sort:
        from fewshot_jax.inference.sorting import check_sort_folder

        check_sort_folder(arguments.sort, _unsure_below(arguments))
        for labelled in filter(None, (arguments.support, arguments.report)):
            if _is_within(arguments.sort, labelled):
                raise UserError(f"--sort would put guesses among the labelled images of {labelled}. Sort elsewhere.")
    if arguments.sheet:
        from fewshot_jax.plots.sheet import MOST_CELLS

        if arguments.sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
            raise UserError(f"--sheet must end in .png or .jpg, unlike {arguments.sheet}.")
        if len(queries) > MOST_CELLS:
            raise UserError(f"A sheet holds at most {MOST_CELLS:,} images, not {len(queries):,}. Use --page.")
        outputs.append((arguments.sheet, "sheet"))
    if arguments.page:
        from fewshot_jax.inference.page.writing import check_page

        check_page(arguments.page, len(queries))
        outputs.append((arguments.page, "page"))
    if arguments.export:
        from fewshot_jax.inference.export import export_files

        outputs += export_files(arguments.export, arguments.int8)

    inputs = [
        *queries,
        *examples,
        *fitting.model_files(arguments),
        *filter(None, (arguments.support, arguments.report)),
    ]
    check_outputs(outputs, arguments.overwrite, [*inputs, *filter(None, [arguments.classifier])])
    if arguments.save:  # It alone may replace the classifier that was read.
        check_outputs([*outputs, (arguments.save, "classifier")], arguments.overwrite, inputs)
