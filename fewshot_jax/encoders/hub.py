"""Finding a checkpoint's files, in a folder or on the Hugging Face hub. Nothing here imports JAX."""

import contextlib
import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from fewshot_jax.console import console, printable
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path

CONFIG_FILE = "config.json"
TOKENIZER_FILE = "tokenizer.json"
_WEIGHTS_FILE = "model.safetensors"
_INDEX_FILE = "model.safetensors.index.json"
_ANNOUNCED_BYTES = 10**7
_USUAL_SIZE = 224
_USUAL_WIDTH = 768  # transformers may leave this one out of a config.
_INT8_WIDTHS = {"dinov2": (384, 768, 1024), "siglip": (768,)}
JOINER = "+"

# Each name's repository and commit. The commit is fixed so that a name always means the same weights.
PINNED = {
    "dinov2-small": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "dinov2-base": ("facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
    "dinov2-large": ("facebook/dinov2-large", "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c"),
    "dinov2-giant": ("facebook/dinov2-giant", "611a9d42f2335e0f921f1e313ad3c1b7178d206d"),
    "dinov2-with-registers-small": ("facebook/dinov2-with-registers-small", "0d9846e56b43a21fa46d7f3f5070f0506a5795a9"),
    "dinov2-with-registers-base": ("facebook/dinov2-with-registers-base", "a1d738ccfa7ae170945f210395d99dde8adb1805"),
    "siglip2-base": ("google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"),
}
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")


@dataclasses.dataclass(frozen=True)
class Folder:
    """A checkpoint on disk, as `save_pretrained` of transformers leaves it."""

    path: Path

    def __str__(self) -> str:
        return printable(self.path)

    def local(self, file: str) -> Path | None:
        return self.path / file if (self.path / file).is_file() else None

    def fetch(self, file: str) -> Path | None:
        return self.local(file)


@dataclasses.dataclass(frozen=True)
class Repository:
    """A checkpoint on the hub. Its files are downloaded once, each when it is first needed."""

    name: str
    revision: str

    def __str__(self) -> str:
        return self.name

    def local(self, file: str) -> Path | None:
        import huggingface_hub as hub

        cached = hub.try_to_load_from_cache(self.name, file, revision=self.revision)
        return Path(cached) if isinstance(cached, str) else None

    def fetch(self, file: str) -> Path | None:
        # The local copy comes first: asking the hub costs a second, and fails offline.
        return self.local(file) or self._download(file)

    def _download(self, file: str) -> Path | None:
        import huggingface_hub as hub

        try:
            size = hub.get_hf_file_metadata(hub.hf_hub_url(self.name, file, revision=self.revision)).size or 0
            if size >= _ANNOUNCED_BYTES:
                console.print(
                    f"Downloading {file} of {self.name}, {size / 1e6:,.0f} MB, to {hub.constants.HF_HUB_CACHE}."
                )
            return Path(hub.hf_hub_download(self.name, file, revision=self.revision))  # It draws its own progress bar.
        except hub.errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # The hub's client lets its HTTP library's own exceptions through.
            reason = getattr(error, "strerror", None) or type(error).__name__
            raise UserError(
                f"{self.name} is not a folder, and its {file} could not be fetched from the Hugging Face hub"
                f" ({reason}). Offline, give the folder that holds a copy of the checkpoint as the model."
            ) from None


Source = Folder | Repository


def is_checkpoint_folder(name: str) -> bool:
    return (expand_path(name) / CONFIG_FILE).is_file()


def is_pinned(name: str) -> bool:
    """Whether it is a name in `PINNED`, or the repository of one."""
    return name in PINNED or name in dict(PINNED.values())


def split_names(joined: str) -> list[str]:
    """The checkpoints of `dinov2-small+siglip2-base`. A plus within a folder's path joins nothing."""
    pieces, names = joined.split(JOINER), []
    while pieces:
        folders = (count for count in range(len(pieces), 1, -1) if is_checkpoint_folder(JOINER.join(pieces[:count])))
        count = next(folders, 1)
        names.append(JOINER.join(pieces[:count]))
        del pieces[:count]
    return names


def is_dinov2(name: str) -> bool:
    """Whether it is of either DINOv2 family. The other families were trained against captions."""
    return "dinov2" in (name if is_pinned(name) else str(read_json(find_source(name), CONFIG_FILE).get("model_type")))


def suits_int8(name: str) -> bool:
    """Whether it is of a family and a width whose published weights are known to bear int8."""
    if is_pinned(name):
        return "giant" not in name
    config = read_json(find_source(name), CONFIG_FILE)
    family, vision = str(config.get("model_type")).partition("_")[0], config.get("vision_config", config)
    return isinstance(vision, dict) and vision.get("hidden_size", _USUAL_WIDTH) in _INT8_WIDTHS.get(family, ())


def usual_size(name: str) -> int:
    """The side of the images that it was trained on, in whole patches. DINOv2 saw several, and is quick at 224."""
    # A stored model knows its size, and must still open when its checkpoint has moved.
    with contextlib.suppress(UserError, KeyError, TypeError):
        if not (is_pinned(name) or is_dinov2(name)):
            config = read_json(find_source(name), CONFIG_FILE)
            vision = config.get("vision_config", config)
            return vision["image_size"] - vision["image_size"] % vision.get("patch_size", 1)
    return _USUAL_SIZE


def find_source(name: str) -> Source:
    """Where the files of a folder, a name in `PINNED` or an `owner/repository[@revision]` are."""
    if is_checkpoint_folder(name):
        return Folder(expand_path(name).resolve())
    if name in PINNED:
        return Repository(*PINNED[name])
    if expand_path(name).is_dir() or not _REPOSITORY.fullmatch(name):
        raise UserError(
            f"There is no checkpoint in {printable(name)}: it has no {CONFIG_FILE}. If the weights have moved, give"
            " their new folder, as --model beside --classifier or as model.encoder=FOLDER for a run."
        )
    repository, _, revision = name.partition("@")
    return Repository(repository, revision or dict(PINNED.values()).get(repository, "main"))


def lasting_name(name: str) -> str:
    """A name that means the same weights from any folder and on any day."""
    source = find_source(name)
    if isinstance(source, Folder):
        return str(source.path)
    if is_pinned(name):
        return name
    commit = required_file(source, CONFIG_FILE).parent.name  # The hub's cache has a folder for each commit.
    return f"{source.name}@{commit}"


def required_file(source: Source, file: str) -> Path:
    if path := source.fetch(file):
        return path
    raise UserError(f"The checkpoint {source} is incomplete: it has no {printable(file)}.")


def read_json(source: Source, file: str) -> dict[str, Any]:
    try:
        content = json.loads(required_file(source, file).read_bytes())
    except (json.JSONDecodeError, UnicodeDecodeError):
        content = None
    if not isinstance(content, dict):
        raise UserError(f"The checkpoint {source} is damaged: its {file} is not a JSON object.")
    return content


def weight_files(source: Source) -> tuple[Path, ...]:
    """The one safetensors file, or all the shards."""
    whole = source.local(_WEIGHTS_FILE) if source.local(_INDEX_FILE) else source.fetch(_WEIGHTS_FILE)
    if whole:
        return (whole,)
    if not source.fetch(_INDEX_FILE):
        raise UserError(
            f"The checkpoint {source} has no {_WEIGHTS_FILE}. If it holds PyTorch's own format, load it with"
            " transformers and call save_pretrained, which writes one."
        )
    shards = set(read_json(source, _INDEX_FILE).get("weight_map", {}).values())
    return tuple(required_file(source, shard) for shard in sorted(shards))
