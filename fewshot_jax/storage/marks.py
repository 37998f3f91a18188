"""Marks by which a file is known as this library's own, and as unchanged since it was written.

A mark is a line of text with the kind of output and a digest of the rest of the file. It goes where the file's
format has room for a remark, so it moves with the file. A format without such room has its marks in a hidden
list in the same folder.
"""

import functools
import hashlib
import json
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

MARKS_FILE = ".fewshot_jax_outputs"
_TENSOR_KINDS = ("classifier", "model")  # Their metadata has named the kind in every format.
_DIGEST_LENGTH = 16
_LARGEST_MARKED_FILE = 2**31  # Protocol buffers and flat buffers end here.

# Given a file's bytes and a mark, returns where to insert the mark, and the mark as the format wraps it.
Carrier = Callable[[bytes, bytes], tuple[int, bytes]]


def _png(content: bytes, mark: bytes) -> tuple[int, bytes]:
    chunk = b"tEXtSoftware\0" + mark
    after_header = 33
    return after_header, struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))


def _jpeg(content: bytes, mark: bytes) -> tuple[int, bytes]:
    after_first_segment = 4 + int.from_bytes(content[4:6])
    return after_first_segment, b"\xff\xfe" + struct.pack(">H", len(mark) + 2) + mark


def _onnx(content: bytes, mark: bytes) -> tuple[int, bytes]:
    """One more entry of `metadata_props`. A field that is appended to a protocol buffer is merged into it."""

    def field(number: int, value: bytes) -> bytes:
        return bytes([number << 3 | 2, len(value)]) + value

    return len(content), field(14, field(1, b"written_by") + field(2, mark))


def _json(content: bytes, mark: bytes) -> tuple[int, bytes]:
    """The first key of an object that has others."""
    return 1, b'"written_by": "%b", ' % mark


def _appended(template: bytes) -> Carrier:
    return lambda content, mark: (len(content), template % mark)


_CARRIERS: dict[str, Carrier] = {
    ".png": _png,
    ".jpg": _jpeg,
    ".jpeg": _jpeg,
    ".json": _json,
    ".html": _appended(b"\n<!-- %b -->\n"),
    ".md": _appended(b"\n<!-- %b -->\n"),
    ".tex": _appended(b"%% %b\n"),
}
# These may have any name. A flat buffer's reader never looks past its end.
_CARRIERS_OF_KINDS: dict[str, Carrier | None] = {"export": _appended(b"%b"), "onnx": _onnx, "copy": None}
_OPENINGS: dict[Carrier, bytes] = {_png: b"\x89PNG", _jpeg: b"\xff\xd8", _json: b"{"}


def _carrier(path: Path, kind: str, content: bytes) -> Carrier | None:
    carrier = _CARRIERS_OF_KINDS.get(kind, _CARRIERS.get(path.suffix.lower()))
    return carrier if carrier and content.startswith(_OPENINGS.get(carrier, b"")) and content != b"{}" else None


def _mark(kind: str, content: bytes) -> bytes:
    return f"fewshot_jax {kind} {hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]}".encode()


def marked(path: Path, kind: str, content: bytes) -> bytes:
    """The bytes to write to `path`. Where they have no room for the mark, it is added to the folder's list."""
    if kind in _TENSOR_KINDS:
        return content
    if carrier := _carrier(path, kind, content):
        position, wrapped = carrier(content, _mark(kind, content))
        return b"".join((content[:position], wrapped, content[position:]))
    mark = _mark(kind, content)
    if not (path.exists() and _is_listed(path, mark)):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_name(MARKS_FILE).open("ab") as marks:  # Short appends do not mix, so no lock is needed.
            marks.write(mark + b"\n")
    return content


def has_mark(path: Path, kind: str) -> bool:
    """Whether the file at `path` was written as `kind`, and is as it was then."""
    if kind in _TENSOR_KINDS:
        with suppress(SafetensorError, OSError, ValueError, KeyError, TypeError), safe_open(path, "numpy") as file:
            return bool(json.loads(file.metadata()["fewshot_jax"])["kind"] == kind)
        return False
    if path.stat().st_size > _LARGEST_MARKED_FILE:
        return False
    content = path.read_bytes()
    if not (carrier := _carrier(path, kind, content)):
        return _is_listed(path, _mark(kind, content))
    opening = f"fewshot_jax {kind} ".encode()
    start = content.find(opening) if carrier in _OPENINGS else content.rfind(opening)
    mark = content[start : start + len(opening) + _DIGEST_LENGTH]
    return start >= 0 and mark == _mark(kind, content.replace(carrier(content, mark)[1], b"", 1))


def _is_listed(path: Path, mark: bytes) -> bool:
    marks = path.with_name(MARKS_FILE)
    return marks.is_file() and mark in _listed(marks.absolute(), marks.stat().st_size, marks.stat().st_mtime_ns)


@functools.lru_cache(maxsize=1024)  # Or checking each file of a large folder would take quadratic time.
def _listed(marks: Path, *version: int) -> frozenset[bytes]:
    return frozenset(marks.read_bytes().splitlines())
