"""What `predict`, `check`, `suggest` and `edit` share: from their options to a fitted classifier."""

import argparse
from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING

from fewshot_jax import command
from fewshot_jax.cli import plugins
from fewshot_jax.errors import UserError

if TYPE_CHECKING:
    from fewshot_jax.inference.learner import Learner

DEFAULT_MODEL = "dinov2-small"
_SETTINGS = ("head", "threshold", "precision", "patch_share")


def add_sources(parser: argparse.ArgumentParser) -> None:
    """The options that say where the examples are."""
    add, path = parser.add_argument, command.user_path
    add("--support", type=path, metavar="DIR", help="the examples: a subfolder for each class, or a CSV file")
    add("--classifier", type=path, metavar="FILE", help="a saved classifier; --support adds to it")


def add_settings(parser: argparse.ArgumentParser) -> None:
    """The options that say how the examples are learned."""
    add = parser.add_argument
    add(
        "--model",
        help=f"a ready model or a run's folder (default: {DEFAULT_MODEL}); for a saved classifier, its moved weights",
    )
    add("--size", type=command.positive, help="pixels a side for a pretrained model; smaller is faster")
    add("--precision", choices=command.PRECISIONS, help="of a pretrained model (default: mostly int8)")
    add("--patch-share", type=float, metavar="SHARE", help="of an image, which the model sees (DINOv2: 0.625)")
    add("--head", metavar="NAME", help="how classes are learned from the examples (default: the model's own)")
    add("--threshold", type=_share, metavar="SHARE", help="how many of your classes' photos pass as known (95%%)")
    add(
        "--class",
        dest="names",
        action="append",
        default=[],
        metavar="NAME",
        help="a class without examples, for a model that reads names; may be repeated",
    )
    plugins.add_option(parser)


def add_forms(parser: argparse.ArgumentParser) -> None:
    """The options that choose how a list of images is printed."""
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", dest="form", action="store_const", const="json", help="a line of JSON for each image")
    forms.add_argument("--csv", dest="form", action="store_const", const="csv", help="CSV with a header")
    parser.set_defaults(form="table")


def _share(text: str) -> str:
    """90%, 90 and 0.9 are the same share."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = 0
    percent = number if text.endswith("%") or number > 1 else 100 * number
    if not 0 < percent < 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share between 0% and 100%, such as 90%")
    return f"{percent:g}%"


def labelled_files(source: Path | None) -> tuple[list[Path], list[str]]:
    """The images of a folder of classes or a CSV file, and their labels."""
    from fewshot_jax.data.folder import class_files

    classes = class_files(source) if source else {}
    pairs = [(file, name) for name, files in classes.items() for file in files]
    return [file for file, _ in pairs], [name for _, name in pairs]


def model_files(arguments: argparse.Namespace) -> list[Path]:
    """What `--model` reads, and no output may replace."""
    model = command.user_path(arguments.model or DEFAULT_MODEL)
    return [model, model / "model.safetensors", model / "config.json"]


def check_sources(arguments: argparse.Namespace) -> None:
    if not (arguments.support or arguments.classifier or arguments.names):
        raise UserError("Give examples with --support, or a saved --classifier.")
    for option in ("size", "precision", "patch_share"):
        if arguments.classifier and getattr(arguments, option) is not None:
            raise UserError(f"A saved classifier has its own {option}: leave out --{option.replace('_', '-')}.")


def own_labels(classifier: "Learner", names: list[str]) -> list[Hashable]:
    """A folder or an option can only name a label, which in a classifier saved from Python may be a number."""
    labels = {str(label): label for label in classifier.classes_.tolist()}
    return [labels.get(name, name) for name in names]


def fitted(arguments: argparse.Namespace, files: list[Path], labels: list[str]) -> "Learner":
    """The saved classifier, if any, with these examples added."""
    from fewshot_jax.console import console
    from fewshot_jax.inference.learner import Learner

    plugins.load(arguments.plugin)
    settings = {name: value for name in _SETTINGS if (value := getattr(arguments, name)) is not None}
    if arguments.classifier:
        classifier = Learner.load(arguments.classifier, model=arguments.model)
        vars(classifier).update(settings)
        before = len(classifier.labels_)
        if files or arguments.names:
            classifier.partial_fit(files, own_labels(classifier, labels), own_labels(classifier, arguments.names))
        if unread := [label for label in classifier.waiting_classes_ if str(label) in arguments.names]:
            raise UserError(f"The class '{unread[0]}' has no example, and this classifier cannot read names.")
    else:
        before = 0
        classifier = Learner(arguments.model or DEFAULT_MODEL, arguments.size, **settings)
        classifier.fit(files, labels, arguments.names)
    if copies := before + len(files) - len(classifier.labels_):
        console.print(f"Passing over {copies:,} of the images: each is already an example, or a copy of one.")
    return classifier


def print_estimate(arguments: argparse.Namespace, classifier: "Learner") -> None:
    """After a fit, that is, unless a saved classifier is used as it is."""
    from fewshot_jax.console import console

    if arguments.support or arguments.names or arguments.head:
        console.print(str(classifier.estimate()))
