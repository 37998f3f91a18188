"""What the commands share. Nothing here imports JAX, so a command that needs none starts at once."""

import argparse
import atexit
import ctypes
import gc
import io
import os
import platform
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from fewshot_jax.errors import Interrupted, TrainingError, UserError, printable
from fewshot_jax.files import cache_folder, expand_path, trim_folder

PRECISIONS = ("float32", "bfloat16", "int8")
_MOST_COMPILED_BYTES = 2**30
_OUT_OF_MEMORY = re.compile(
    "RESOURCE_EXHAUSTED|Out of memory|std::bad_alloc|Number of elements in shape .* is too large"
)
_DAMAGED_PROGRAM = re.compile(r"Error reading persistent compilation cache entry for '(.+?)'")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """The parser of `fewshot-jax NAME`."""
    return _Parser(
        prog=f"fewshot-jax {name}", description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def user_path(text: str) -> Path:
    """The shell leaves ~ as it is in --workdir=~/runs."""
    return expand_path(text)


def positive(text: str) -> int:
    """An argument's type: a whole number from 1."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_overrides(parser: argparse.ArgumentParser, example: str) -> None:
    """Accepts settings as `key=value`, in `arguments.overrides`."""
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=f"settings, as in {example}")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    """Accepts `--overwrite`, for `storage.outputs`."""
    parser.add_argument(
        "--overwrite", action="store_true", help="also replace files that are not this command's earlier output"
    )


def run(
    parser: argparse.ArgumentParser, work: Callable[[argparse.Namespace], int | None], argv: Sequence[str] | None
) -> int:
    """Returns the exit status, with each expected failure reported as one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a name that the output's encoding lacks.
    arguments = parser.parse_intermixed_args(argv)
    show_warning, warnings.showwarning = warnings.showwarning, _show_warning
    try:
        prepare_process()
        status = work(arguments) or 0
        sys.stdout.flush()  # Here, where a full disk or a closed pipe can be reported.
        return status
    except UserError as error:
        message, status = f"error: {error}", 2
    except BrokenPipeError:  # The reader, such as `head`, has what it wanted.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        message, status = f"error: {error.strerror or error}{place}.", 2
    except TrainingError as error:
        message, status = f"error: {error}", 1
    except Interrupted as stop:
        message, status = str(stop), 128 + stop.signal_number
    except KeyboardInterrupt:
        message, status = "Stopped.", 130
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        advice = "Use smaller images or a smaller model, or in training fewer images in a step."
        message, status = f"error: There is not enough memory for this. {advice}", 2
    finally:
        warnings.showwarning = show_warning
        if "jax" in sys.modules:
            # JAX's own limit lists the whole folder for each program that it adds.
            trim_folder(_compiled_programs(), _MOST_COMPILED_BYTES)
    print(printable(message), file=sys.stderr)
    return status


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python or XLA ran out of memory. XLA has no exception of its own for that."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if damaged := _DAMAGED_PROGRAM.match(str(message)):
        # JAX compiles it again, but never replaces an entry.
        with suppress(OSError):
            for entry in _compiled_programs().iterdir():
                if entry.name.startswith(f"{damaged[1]}-"):
                    entry.unlink()
    else:
        print(f"warning: {printable(message)}", file=sys.stderr)


def _compiled_programs() -> Path:
    return cache_folder() / "compiled"


def prepare_process() -> None:
    """Process-wide settings for speed. Commands apply them; importing the library does not."""
    if platform.libc_ver()[0] == "glibc" and not os.environ.get("FEWSHOT_JAX_DEFAULT_ALLOCATOR"):
        # Keep freed memory. By default each large array goes back to the kernel and is faulted in again.
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for parameter, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(parameter, value)

    # Importing JAX makes a million lasting objects. The collector would search them again and again, and at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    settings = {
        "jax_compilation_cache_dir": str(_compiled_programs()),
        "jax_persistent_cache_min_compile_time_secs": 0.05,
    }
    if jax := sys.modules.get("jax"):
        if not jax.config.values["jax_compilation_cache_dir"]:
            for name, setting in settings.items():
                jax.config.update(name, setting)
    elif not os.environ.get("JAX_COMPILATION_CACHE_DIR"):  # JAX reads these if it is ever imported.
        os.environ.update({name.upper(): str(value) for name, value in settings.items()})
