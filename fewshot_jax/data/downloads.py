"""Finding a dataset's files under $FEWSHOT_JAX_DATA or downloading them, and reading archives."""

import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from fewshot_jax.console import console
from fewshot_jax.data.listing import files_below, is_clutter
from fewshot_jax.errors import UserError
from fewshot_jax.files import cache_folder, expand_path

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError)


def obtain(dataset: str, url: str, sha256: str | None) -> Path:
    """The user's copy, packed or unpacked, or else a download that matches its checksum."""
    name = url.rpartition("/")[2]
    root = os.environ.get("FEWSHOT_JAX_DATA")
    own = expand_path(root or "$FEWSHOT_JAX_DATA") / dataset / name
    for candidate in (own, own.with_suffix(""), own.with_name(name.partition(".")[0])) if root else ():
        if candidate.exists():
            return candidate.resolve()

    import pooch

    def check_archive(file: str, *_: object) -> str:
        """With no published checksum, at least an error page is not kept in the archive's place."""
        if name.endswith(".zip") and not zipfile.is_zipfile(file):
            Path(file).unlink()
            raise ValueError(file)
        return file

    folder = cache_folder() / "downloads" / dataset
    if not (folder / name).exists():
        console.print(f"Downloading {url}")
    pooch.get_logger().setLevel("ERROR")
    advice = f"Try again, or get the file yourself and put it at {own}."
    try:
        return Path(pooch.retrieve(url, sha256, fname=name, path=folder, processor=check_archive))
    except OSError as error:
        cause = getattr(getattr(error, "response", None), "reason", None) or error.strerror or type(error).__name__
        raise UserError(f"The {dataset} data is missing, and {url} could not be fetched ({cause}). {advice}") from None
    except ValueError:
        raise UserError(
            f"{url} did not give the expected file: it was cut short, or is an error page. {advice}"
        ) from None


@contextmanager
def reading(location: Path) -> Iterator[None]:
    """Reports a failure to unpack as that file's damage."""
    try:
        yield
    except _DAMAGE as error:
        raise UserError(f"{location} is truncated or damaged ({error}). Replace it, or delete it.") from None


def files_of(location: Path) -> list[Path]:
    """The files on disk that make up an archive, packed or unpacked."""
    return sorted(files_below(location)) if location.is_dir() else [location]


def read_archive(location: Path, suffixes: tuple[str, ...]) -> dict[PurePosixPath, bytes]:
    """The members with these suffixes, in order of name, from a zip file or its unpacked folder."""

    def wanted(name: str) -> bool:
        return name.lower().endswith(suffixes) and not any(map(is_clutter, name.split("/")))

    with reading(location):
        if location.is_dir():
            files = {file.relative_to(location).as_posix(): file for file in files_of(location)}
            return {PurePosixPath(name): files[name].read_bytes() for name in sorted(filter(wanted, files))}
        with zipfile.ZipFile(location) as archive:
            return {PurePosixPath(name): archive.read(name) for name in sorted(filter(wanted, archive.namelist()))}
