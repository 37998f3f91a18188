"""`--plugin FILE`: a researcher's own encoders, heads, methods and datasets."""

import argparse
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from fewshot_jax import command
from fewshot_jax.errors import UserError


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        type=command.user_path,
        metavar="FILE",
        help="a Python file of yours to run first, which registers encoders, heads, methods or datasets",
    )


def load(files: Iterable[Path]) -> None:
    """Imports each file as a module of its own, which may import the files beside it."""
    for file in files:
        spec = importlib.util.spec_from_file_location(f"plugin_{file.stem}", file)
        if not (file.is_file() and spec and spec.loader):
            raise UserError(f"--plugin {file} is not a Python file.")
        sys.path.append(str(file.resolve().parent))
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
