"""`fewshot-jax COMMAND`, and `python -m fewshot_jax COMMAND`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

COMMANDS = {
    "train": "train a model from a preset or a config file",
    "evaluate": "score a model on classes that it has not seen",
    "predict": "classify images from a few examples of each class",
    "check": "say how far a classifier can be trusted, and which examples look misfiled",
    "edit": "remove or relabel examples and classes in a saved classifier",
    "suggest": "choose the next photos to label",
    "segment": "cut an object out of photos: the one they share, or an example's",
    "compare": "compare runs and heads on the same episodes",
    "reproduce": "rerun a table of the papers",
    "pictures": "draw an episode, heat maps and the effect of shifts",
    "list": "list the presets and the ready models",
}
# A module called `list` would hide Python's own in the package's namespace.
_MODULES = {"list": "catalogue"}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="fewshot-jax",
        description="Few-shot image learning on JAX.",
        epilog="commands:\n" + "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND")
    argv = sys.argv[1:] if argv is None else argv
    name = parser.parse_args(argv[:1]).command
    return importlib.import_module(f"fewshot_jax.cli.{_MODULES.get(name, name)}").main(argv[1:])


if __name__ == "__main__":
    sys.exit(main())
