"""The one rule for outputs: a file is replaced only if it is our own earlier output of the same kind."""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, Literal

from fewshot_jax.console import console
from fewshot_jax.errors import UserError
from fewshot_jax.files import check_writable, folded, holding, write_whole
from fewshot_jax.storage.marks import has_mark, marked

Kind = Literal[
    "classifier", "model", "export", "onnx", "description", "sheet", "plot", "mask", "cutout", "page", "table", "copy"
]
_NOUNS = {"export": "an exported program", "onnx": "an ONNX file", "description": "an export's description"}


def is_own(path: Path, kind: Kind) -> bool:
    """Whether a file is this library's earlier output.

    Args:
        path: the file, which need not exist.
        kind: what it would have been written as.

    Returns:
        True if it was written as `kind` and nobody has changed it since.

    Example:
        >>> is_own(Path(__file__), "mask")
        False
    """
    return path.is_file() and has_mark(path, kind)


def check_outputs(
    outputs: Iterable[tuple[Path, Kind]], overwrite: bool = False, inputs: Iterable[str | Path] = ()
) -> None:
    """Refuses, before the long work, whatever would destroy a file or could not be written.

    Args:
        outputs: each file that will be written, side files included, with its kind.
        overwrite: whether files other than our own earlier outputs may be replaced.
        inputs: files that the work reads. They are never replaced, even with `overwrite`.

    Raises:
        UserError: naming the first file that is in the way.

    Example:
        >>> check_outputs([(Path("a.png"), "sheet"), (Path("a.png"), "mask")])
        Traceback (most recent call last):
        fewshot_jax.errors.UserError: a.png would be written twice. Give each output its own name.
    """
    names: set[str] = set()
    existing: dict[tuple[int, int], tuple[Path, Kind]] = {}
    for path, kind in outputs:
        name = folded(os.path.realpath(path))
        if name in names:
            raise UserError(f"{path} would be written twice. Give each output its own name.")
        names.add(name)
        check_writable(path)
        if identity := _identity(path):
            existing[identity] = path, kind
    for file in inputs if existing else ():
        if (identity := _identity(Path(file))) in existing:
            raise UserError(f"{existing[identity][0]} is one of the inputs, and would be overwritten.")
    for path, kind in () if overwrite else existing.values():
        if path.stat().st_size and not is_own(path, kind):  # An empty file has nothing to lose.
            raise UserError(
                f"{path} would be overwritten: it is not {_NOUNS.get(kind, f'a {kind}')} as fewshot_jax wrote it. "
                "Choose another name, or give --overwrite (in Python, overwrite=True)."
            )


def _identity(path: Path) -> tuple[int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_dev, status.st_ino or hash(path.resolve())  # Some network drives number no files.


def write_output(path: Path, kind: Kind, content: bytes, overwrite: bool = False) -> None:
    """Writes a file whole, marked as ours, unless `check_outputs` refuses.

    Args:
        path: where. Its folder is made if need be.
        kind: what it is.
        content: its bytes.
        overwrite: whether a file other than our own earlier output may be replaced.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write_output(Path(folder, "scores.csv"), "table", b"1,2")
        ...     is_own(Path(folder, "scores.csv"), "table")
        True
    """
    check_outputs([(path, kind)], overwrite)
    write_whole(path, marked(path, kind, content))


@contextmanager
def writing(path: Path, kind: Kind, overwrite: bool = False) -> Iterator[BinaryIO]:
    """`write_output` for a library that writes to a stream. It takes the same arguments, and yields the stream."""
    stream = io.BytesIO()
    yield stream
    write_output(path, kind, stream.getvalue(), overwrite)


@contextmanager
def updating(path: Path) -> Iterator[None]:
    """Makes other updates of a file wait, so that each reads what the last one wrote.

    Args:
        path: the file to read, change and write within the block. Blocks for one file may be nested.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     with updating(Path(folder, "pets.safetensors")):
        ...         pass
        ...     list(Path(folder).iterdir())
        []
    """
    real = Path(os.path.realpath(path))
    lock_file = real.with_name(f".{hashlib.sha256(os.fsencode(real.name.casefold())).hexdigest()[:16]}.lock")
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(lock_file, seconds=1))
        except TimeoutError:
            console.print(f"Waiting for another command that is changing {path}, and holds {lock_file}.")
            stack.enter_context(holding(lock_file))
        yield


def fingerprint(path: Path) -> str | None:
    """A digest of a file's bytes for `refuse_changed`, or None if there is no such file."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def refuse_changed(path: Path, seen: str | None) -> None:
    """Refuses to write back over changes that someone else has made. Call it within `updating`.

    Args:
        path: the file.
        seen: its `fingerprint` from just before it was read.
    """
    if fingerprint(path) not in (seen, None):
        raise UserError(
            f"{path} has changed since it was loaded, and those changes would be lost. "
            "Load it again, or give --overwrite (in Python, overwrite=True)."
        )
