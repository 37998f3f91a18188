"""List the presets and the ready models."""

import argparse
from collections.abc import Sequence

from fewshot_jax import command


def main(argv: Sequence[str] | None = None) -> int:
    return command.run(command.new_parser("list", __doc__), _list, argv)


def _list(_: argparse.Namespace) -> None:
    from fewshot_jax.inference.ready import READY_MODELS
    from fewshot_jax.presets import preset_paths

    # A preset's first line is a comment that says what it is.
    presets = {
        name: path.read_text("utf-8").partition("\n")[0].removeprefix("# ") for name, path in preset_paths().items()
    }
    width = max(map(len, presets))
    for heading, entries in (("Presets, for --config:", presets), ("Ready models, for MODEL:", READY_MODELS)):
        print(heading, *(f"  {name:<{width}}  {summary}" for name, summary in entries.items()), sep="\n")
