"""Say, from the examples alone, how far a classifier can be trusted and what would improve it.

  fewshot-jax check examples/
  fewshot-jax check examples/ --model accurate --page check.html
  fewshot-jax check pets.safetensors --json

Each example is judged by a classifier that was fitted without it.
"""

import argparse
import json
import sys
from collections.abc import Sequence

from fewshot_jax import command
from fewshot_jax.cli import fitting
from fewshot_jax.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.new_parser("check", __doc__)
    add, path = parser.add_argument, command.user_path
    add("examples", nargs="?", type=path, metavar="DIR", help="a folder of classes, a CSV file or a saved classifier")
    fitting.add_sources(parser)
    fitting.add_settings(parser)
    add("--json", action="store_true", help="print one JSON object")
    add("--page", type=path, metavar="FILE.html", help="a page that shows the findings with their photos")
    command.add_overwrite(parser)
    return command.run(parser, _check, argv)


def _check(arguments: argparse.Namespace) -> None:
    from fewshot_jax.inference import findings
    from fewshot_jax.inference.page.writing import check_page, save_page
    from fewshot_jax.storage.outputs import check_outputs, is_own

    if source := arguments.examples:
        is_saved = source.suffix == ".safetensors" or is_own(source, "classifier")
        option = "classifier" if is_saved else "support"
        if getattr(arguments, option):
            raise UserError(f"Give either {source} or --{option}, not both.")
        setattr(arguments, option, source)
    fitting.check_sources(arguments)
    files, labels = fitting.labelled_files(arguments.support)
    if arguments.page:
        check_page(arguments.page, 0)
        inputs = filter(None, (arguments.support, arguments.classifier))
        check_outputs([(arguments.page, "page")], arguments.overwrite, inputs)

    classifier = fitting.fitted(arguments, files, labels)
    as_given = {str(file.resolve()): str(file) for file in files}
    names = [as_given.get(path, path) if path else f"#{index}" for index, path in enumerate(classifier.paths_)]
    if arguments.json:
        print(json.dumps(findings.as_json(classifier.check(), names)))
    else:
        findings.write_text(sys.stdout, classifier.check(), names)
    if arguments.page:
        save_page(arguments.page, classifier, overwrite=arguments.overwrite)
