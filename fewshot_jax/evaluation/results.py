"""What a test found, as one typed value."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Result(Mapping[str, Any]):
    """What was tested, and how. Each kind of test adds its figures.

    Every field can also be read by its key, as `result["accuracy"]`, and `dict(result)` is what
    `result.json` holds. `str(result)` says it in words.

    Attributes:
        protocol: `inductive`, or `transductive` if the queries could inform each other.
        part: `test`, `validation` or `all`.
        classes: `unseen`, or `seen` for held-out images of the classes of training.
        steps: how long the model was trained.

    Example:
        >>> print(Result(protocol="inductive", source="glyphs", part="test", classes="unseen"))
        glyphs, test part (unseen classes), protocol: inductive
    """

    protocol: str
    method: str = ""
    source: str = ""
    split: str = ""
    part: str = ""
    classes: str = ""
    steps: int = 0

    def lines(self) -> list[str]:
        """The figures in words."""
        return []

    def __str__(self) -> str:
        held_out = "unseen classes" if self.classes == "unseen" else "held-out images of seen classes"
        return "\n  ".join([f"{self.source}, {self.part} part ({held_out}), protocol: {self.protocol}", *self.lines()])

    def _by_key(self) -> dict[str, Any]:
        return {field.metadata.get("key", field.name): getattr(self, field.name) for field in dataclasses.fields(self)}

    def __getitem__(self, key: str) -> Any:
        return self._by_key()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_key())

    def __len__(self) -> int:
        return len(self._by_key())


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class EpisodeResult(Result):
    """Few-shot accuracy.

    Attributes:
        accuracy: the mean over episodes.
        low, high: its 95% interval for other images and classes of the same kind.
        ci95: half that interval's width.
        episode_ci95: the half-width that papers report, which covers only other episodes of these same images.
        tested_images, tested_classes: how many different ones the queries were.
        variation: how the episodes departed from equal classes, in words.
        class_names: whether the head took the names of the classes as evidence.
    """

    head: str
    accuracy: float
    low: float
    high: float
    ci95: float
    episode_ci95: float
    episodes: int
    ways: int
    shots: int
    queries: int
    tested_images: int
    tested_classes: int
    one_class: bool = False
    variation: str = ""
    class_names: bool = False

    def lines(self) -> list[str]:
        notes = [f"head {self.head}", self.variation, "with the classes' names" if self.class_names else ""]
        return [
            f"{self.ways}-way {self.shots}-shot accuracy {self.accuracy:.2%} ({', '.join(filter(None, notes))})",
            f"95% interval {self.low:.2%} to {self.high:.2%}, from {self.tested_images:,} images of"
            f" {self.tested_classes:,} classes in {self.episodes:,} episodes",
        ]


def _keyed(key: str) -> Any:
    return dataclasses.field(metadata={"key": key})


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PairResult(EpisodeResult):
    """Also verification and retrieval over all pairs of images. A threshold is a squared distance at unit length."""

    pairs: int
    auc: float
    recall_at_1e_3: float = _keyed("recall_at_1e-3")
    threshold_at_1e_3: float = _keyed("threshold_at_1e-3")
    recall_at_1e_2: float = _keyed("recall_at_1e-2")
    threshold_at_1e_2: float = _keyed("threshold_at_1e-2")
    precision_at_1: float
    map_at_r: float

    def lines(self) -> list[str]:
        recalls = [
            f"recall {self[f'recall_at_{rate}']:.1%} at a false-positive rate of {rate}"
            f" (squared distance under {self[f'threshold_at_{rate}']:.3g})"
            for rate in ("1e-3", "1e-2")
        ]
        retrieval = f"precision at 1 {self.precision_at_1:.1%}, MAP@R {self.map_at_r:.1%}"
        return [f"AUC {self.auc:.4f} over {self.pairs:,} pairs", *recalls, retrieval, *super().lines()]
