"""What the commands share. Nothing here imports JAX until the arguments are parsed."""

import argparse
import ctypes
import os
import platform
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from fewshot_jax.errors import Interrupted, TrainingError, UserError
from fewshot_jax.files import cache_folder, expand_path


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"fewshot-jax {name}", description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def user_path(text: str) -> Path:
    """The shell leaves ~ as it is in --workdir=~/runs."""
    return expand_path(text)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_overrides(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=f"settings, as in {example}")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="also replace files that are not this command's earlier output"
    )


def run(
    parser: argparse.ArgumentParser, work: Callable[[argparse.Namespace], int | None], argv: Sequence[str] | None
) -> int:
    """Returns the exit status, with each expected failure reported as one message."""
    arguments = parser.parse_intermixed_args(argv)
    try:
        prepare_process()
        return work(arguments) or 0
    except UserError as error:
        message, status = f"error: {error}", 2
    except BrokenPipeError:  # The reader, such as `head`, has what it wanted.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        message, status = f"error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}.", 2
    except TrainingError as error:
        message, status = f"error: {error}", 1
    except Interrupted as stop:
        message, status = str(stop), 128 + stop.signal_number
    except KeyboardInterrupt:
        message, status = "Stopped.", 130
    print(message, file=sys.stderr)
    return status


def prepare_process() -> None:
    """Process-wide settings for speed. Commands apply them; importing the library does not."""
    if platform.libc_ver()[0] == "glibc" and not os.environ.get("FEWSHOT_JAX_DEFAULT_ALLOCATOR"):
        # Keep freed memory. By default each large array goes back to the kernel and is faulted in again.
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for parameter, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(parameter, value)

    import jax

    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
