"""Remove or relabel examples and classes in a saved classifier. No image is embedded again.

  fewshot-jax edit pets.safetensors
  fewshot-jax edit pets.safetensors --remove examples/cat/7.jpg --relabel examples/cat/3.jpg dog
  fewshot-jax edit pets.safetensors --remove-class fox --rename puppy dog --save fewer.safetensors

Without a change, it lists the examples. An EXAMPLE is its path, a copy of it, or its number in that list.
"""

import argparse
import functools
from collections.abc import Sequence
from pathlib import Path

from fewshot_jax import command
from fewshot_jax.cli import fitting, plugins


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.new_parser("edit", __doc__)
    add, path = parser.add_argument, command.user_path
    add("classifier", type=path, metavar="FILE", help="a saved classifier")
    add_several = functools.partial(add, nargs="+", action="extend", default=[])
    add_pairs = functools.partial(add, nargs=2, action="append", default=[])
    add_several("--remove", metavar="EXAMPLE", help="forget examples")
    add_several("--remove-class", metavar="CLASS", help="forget classes with their examples")
    add_pairs("--relabel", metavar=("EXAMPLE", "CLASS"), help="move an example to another class")
    add_pairs("--rename", metavar=("OLD", "NEW"), help="rename a class, or merge it into another")
    add("--save", type=path, metavar="FILE", help="write the result here, and leave the original as it is")
    add("--model", help="where the classifier's pretrained weights are, if they have moved")
    plugins.add_option(parser)
    command.add_overwrite(parser)
    return command.run(parser, _edit, argv)


def _edit(arguments: argparse.Namespace) -> None:
    from fewshot_jax.console import console, printable
    from fewshot_jax.inference.learner import Learner
    from fewshot_jax.storage.outputs import check_outputs, updating

    plugins.load(arguments.plugin)
    if not (arguments.remove or arguments.remove_class or arguments.relabel or arguments.rename or arguments.save):
        classifier = Learner.load(arguments.classifier, model=arguments.model)
        for index, (label, path) in enumerate(zip(classifier.labels_, classifier.paths_, strict=True)):
            print(index, printable(label), printable(path or ""), sep="\t")
        return

    target = arguments.save or arguments.classifier
    if arguments.save:
        check_outputs([(target, "classifier")], arguments.overwrite, fitting.model_files(arguments))
    with updating(target):
        classifier = Learner.load(arguments.classifier, model=arguments.model)
        own_labels = functools.partial(fitting.own_labels, classifier)
        # In this order, numbers are those of the listing, and a class can take the name of one that goes.
        if arguments.relabel:
            classifier.relabel({_example(text): own_labels([new])[0] for text, new in arguments.relabel})
        if arguments.remove or arguments.remove_class:
            classifier.remove([_example(text) for text in arguments.remove], own_labels(arguments.remove_class))
        if arguments.rename:
            classifier.relabel(classes={own_labels([old])[0]: own_labels([new])[0] for old, new in arguments.rename})
        classifier.save(target, overwrite=arguments.overwrite)
    console.print(f"{target} has {len(classifier.labels_):,} examples of {len(classifier.classes_):,} classes.")
    console.print(str(classifier.estimate()))


def _example(text: str) -> int | Path:
    number, path = text.removeprefix("#"), command.user_path(text)
    return int(number) if number.isdecimal() and not path.is_file() else path
