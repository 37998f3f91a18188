"""Every setting, with its range and default. The defaults are the Robust Compare Network's."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, model_validator

Count = Annotated[int, Field(ge=1, le=10**9)]
Width = Annotated[int, Field(ge=1, le=4096)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class DataConfig(Section):
    source: str = Field(default="omniglot", min_length=1)
    split: Literal["shuffled", "vinyals", "lake", "images"] = "shuffled"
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


class ModelConfig(Section):
    encoder: str = "conv4"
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

    @property
    def has_frozen_backbone(self) -> bool:
        """The encoder names a DINOv2 checkpoint, on the hub or in a folder, whose features are computed ahead."""
        return "dinov2" in self.encoder or Path(self.encoder).name != self.encoder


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


class Config(Section):
    method: str = "compare"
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
    def _backbones_see_colour_photos(cls, settings: dict[str, Any]) -> dict[str, Any]:
        model, data = settings.get("model"), settings.get("data", {})
        encoder = model.get("encoder") if isinstance(model, dict) else None
        if isinstance(encoder, str) and isinstance(data, dict) and ModelConfig(encoder=encoder).has_frozen_backbone:
            pad = settings.get("method") != "cosegment"  # Masks are stretched with their photos.
            return settings | {"data": {"size": 224, "channels": 3, "pad": pad} | data}
        return settings

    @property
    def model_input(self) -> DataConfig:
        """How the model reads an image. A backbone takes three channels even of data that is stored grey."""
        return self.data.model_copy(update={"channels": 3}) if self.model.has_frozen_backbone else self.data

    @property
    def training_episode(self) -> EpisodeConfig:
        return self.train.episode or self.episode

    @property
    def test_episode(self) -> EpisodeConfig:
        """The published protocol tests with as many queries for each class as shots."""
        if self.transductive:
            return self.episode.model_copy(update={"queries": self.episode.shots})
        return self.episode
