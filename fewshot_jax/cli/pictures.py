"""Draw an episode with its scores and mistakes, heat maps, and accuracy under shifts of up to 4 pixels.

Several models are drawn side by side, on the same images.
"""

import argparse
from collections.abc import Sequence

from fewshot_jax import command
from fewshot_jax.cli import plugins
from fewshot_jax.cli.compare import split_words


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.new_parser("pictures", __doc__)
    parser.add_argument("words", nargs="+", metavar="MODEL|key=value", help="models trained on pixels, and settings")
    parser.add_argument("--out", required=True, type=command.user_path, metavar="DIR")
    command.add_overwrite(parser)
    plugins.add_option(parser)
    return command.run(parser, _draw, argv)


def _draw(arguments: argparse.Namespace) -> None:
    from fewshot_jax.config import parse_overrides
    from fewshot_jax.inference.studies import draw_pictures

    models, settings = split_words(arguments.words)
    plugins.load(arguments.plugin)
    overrides = {"eval.episodes": 600} | parse_overrides(settings)
    print(*draw_pictures({model: model for model in models}, arguments.out, overrides, arguments.overwrite), sep="\n")
