"""Every setting, with its range and default. The defaults are the Robust Compare Network's."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, model_validator

from fewshot_jax.config import registry

Count = Annotated[int, Field(ge=1, le=10**9)]
Width = Annotated[int, Field(ge=1, le=4096)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]

INPUT_KEYS = ("size", "channels", "pad")
_SOURCE_INPUTS: Mapping[str, Mapping[str, int]] = {"cifar_fs": {"size": 32, "channels": 3}}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class DataConfig(Section):
    source: str = Field(default="omniglot", min_length=1)
    split: Literal["shuffled", "vinyals", "lake", "images", "none"] = "shuffled"
    size: int = Field(default=28, ge=12, le=518)
    channels: Literal[1, 3] = 1
    pad: bool = False
    crop_to_ink: bool = False
    validation_classes: Count | None = None
    test_classes: Count | None = None
    fold: int | None = Field(default=None, ge=0)
    train_on_validation: bool = False
    images_per_class: Count | None = None
    stream: bool | None = None
    version: Literal[2, 3] = 3  # Of the rules that order and split a source's images. A run keeps its own.
    strokes: bool = Field(default=False, exclude=True)  # No setting: it follows `model.strokes`.


class EpisodeConfig(Section):
    ways: int = Field(default=5, ge=2, le=10_000)
    shots: int = Field(default=1, ge=1, le=1000)
    queries: int = Field(default=5, ge=1, le=1000)
    groups: Count | None = None

    @property
    def images_per_class(self) -> int:
        return self.shots + self.queries

    @model_validator(mode="after")
    def _groups_divide_ways(self) -> Self:
        if self.groups and self.ways % self.groups:
            raise ValueError(f"ways ({self.ways}) must be a multiple of groups ({self.groups})")
        return self


class AugmentConfig(Section):
    orientation: Literal["none", "episode", "classes"] = "none"
    mirror: bool = False
    degrees: float = Field(default=0, ge=0, le=180)
    shift: float = Field(default=0, ge=0, le=0.5)
    stretch: float = Field(default=0, ge=0, le=0.5)
    elastic: float = Field(default=0, ge=0, le=0.5)
    colour: float = Field(default=0, ge=0, le=1)


class ModelConfig(Section):
    encoder: str = "conv4"
    frozen: bool | None = None
    tuned_blocks: int = Field(default=0, ge=0, le=100)
    precision: Literal["float32", "bfloat16", "int8"] = "float32"
    patch_share: float = Field(default=1, ge=0.25, le=1)
    width: Width = 64
    depth: int = Field(default=2, ge=0, le=32)
    pooling: Literal["antialiased", "plain"] = "antialiased"
    blur_size: int = Field(default=3, ge=1, le=9)
    attention: bool = True
    shots: Literal["sum", "mean"] = "sum"
    hidden: Width = 8
    embedding: Width | None = None
    metric: Literal["euclidean", "cosine"] = "euclidean"
    all_orientations: bool = False
    pixel_mean: float = Field(default=0.5, ge=0, le=1)
    pixel_std: PositiveFloat = 0.5
    strokes: bool = False


class LossConfig(Section):
    compare: Literal["huber", "squared", "softmax"] = "huber"
    delta: PositiveFloat = 1.0
    prototype: Literal["softmax", "neighbours"] = "softmax"
    scale: PositiveFloat = 16.0
    margin: float = Field(default=0, ge=0, le=1)


class TripletConfig(Section):
    weight: NonNegativeFloat = 0
    mining: Literal["random", "all", "semihard", "hard"] = "random"
    margin: NonNegativeFloat | None = None
    alpha: NonNegativeFloat | None = None
    beta: float = Field(default=0.5, ge=0, lt=2)
    k: float = Field(default=0.25, gt=0, lt=1)
    kl: bool = True
    penalty: bool = True
    reward: bool = True


class TrainConfig(Section):
    steps: Count = 100_000
    episode: EpisodeConfig | None = None
    episodes_per_step: int = Field(default=1, ge=1, le=4096)
    optimizer: Literal["adamax", "adamw", "muon"] = "adamax"
    learning_rate: PositiveFloat = 1e-3
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: NonNegativeFloat = 0
    clip_norm: PositiveFloat | None = 0.5
    precision: Literal["float32", "bfloat16"] = "float32"
    path: Literal["auto", "accelerator"] = "auto"
    log_every: int = Field(default=50, ge=1, le=100)
    validate_every: Count = 1000
    validation_episodes: int = Field(default=200, ge=2, le=100_000)
    checkpoint_every: Count = 1000


class EvalConfig(Section):
    episodes: int = Field(default=600, ge=2, le=100_000)
    split: Literal["test", "validation", "all"] = "test"
    seed: Seed = 0
    one_class: bool = False
    queries: int | None = Field(default=None, ge=1, le=1000)
    imbalance: PositiveFloat | None = None
    fewest_ways: int | None = Field(default=None, ge=2)
    fewest_shots: int | None = Field(default=None, ge=1)


class Config(Section):
    """All settings. Any further section holds the own settings of the encoder, head or method of that name.

    Example:
        >>> Config(model=ModelConfig(encoder="dinov2-small")).data.size
        224
    """

    model_config = ConfigDict(extra="allow")

    method: str = "compare"
    head: str | None = None
    seed: Seed = 0
    transductive: bool = False
    data: DataConfig = DataConfig()
    episode: EpisodeConfig = EpisodeConfig()
    augment: AugmentConfig = AugmentConfig()
    model: ModelConfig = ModelConfig()
    loss: LossConfig = LossConfig()
    triplet: TripletConfig = TripletConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()

    @model_validator(mode="before")
    @classmethod
    def _fill_dependent_defaults(cls, settings: Any) -> Any:
        if not isinstance(settings, dict):
            return settings
        if unknown := [
            key for key, value in settings.items() if key not in cls.model_fields and type(value) is not dict
        ]:
            raise ValueError(f"{unknown[0]} is not a setting")
        sections = [_given(settings.get(name, {})) for name in ("data", "model", "train", "episode")]
        if not all(isinstance(section, dict) for section in sections):
            return settings  # The fields' own checks name it.
        data, model, train, episode = sections
        if isinstance(own_episode := _given(train.get("episode")), dict):
            train = train | {"episode": episode | own_episode}
        if not data.keys() >= set(INPUT_KEYS):
            method, encoder = settings.get("method", "compare"), model.get("encoder", ModelConfig().encoder)
            data = default_input(str(method), str(encoder), str(data.get("source"))) | data
        return settings | {"data": data | {"strokes": model.get("strokes", False)}, "train": train}

    @property
    def training_episode(self) -> EpisodeConfig:
        return self.train.episode or self.episode

    @property
    def test_episode(self) -> EpisodeConfig:
        """Unless told otherwise, the published protocol tests with as many queries for each class as shots."""
        queries = self.eval.queries or (self.episode.shots if self.transductive else self.episode.queries)
        return self.episode.model_copy(update={"queries": queries})


def default_input(method: str, encoder: str, source: str) -> dict[str, Any]:
    """How images are read if no setting says: as the method needs, else the encoder, else the dataset."""
    plain = DataConfig().model_dump(include=set(INPUT_KEYS))
    for_encoder = registry.encoder_class(encoder).default_input(encoder)
    return {**plain, **_SOURCE_INPUTS.get(source, {}), **for_encoder, **registry.objective_class(method).default_input}


def _given(section: Any) -> Any:
    return section.model_dump(exclude_unset=True) if isinstance(section, Section) else section
