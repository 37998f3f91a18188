"""Score a model on classes that it was not trained on."""

import argparse
import json
from collections.abc import Sequence

from fewshot_jax import command
from fewshot_jax.cli import plugins


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.new_parser("evaluate", __doc__)
    parser.add_argument("model", metavar="MODEL", help="a run's folder, or a ready model from 'fewshot-jax list'")
    parser.add_argument("--json", action="store_true", help="print the result as one line of JSON")
    plugins.add_option(parser)
    command.add_overrides(parser, "head=ridge episode.ways=20 episode.shots=1 eval.episodes=10000")
    return command.run(parser, _evaluate, argv)


def _evaluate(arguments: argparse.Namespace) -> None:
    from fewshot_jax.config import parse_overrides
    from fewshot_jax.inference.testing import evaluate

    plugins.load(arguments.plugin)
    result = evaluate(arguments.model, parse_overrides(arguments.overrides))
    print(json.dumps(dict(result)) if arguments.json else result)
