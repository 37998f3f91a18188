"""Testing CoSegNet: whole groups of photos, scored at their masks' own size."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from fewshot_jax.config.schema import Config, EvalConfig
from fewshot_jax.console import track
from fewshot_jax.data.coseg import MaskedSet, load_groups, with_coverage
from fewshot_jax.data.image_set import ImageSet, Splits
from fewshot_jax.data.masks import VOID, Labels
from fewshot_jax.encoders.base import Variables
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.protocols import Protocol, Validator
from fewshot_jax.evaluation.results import Result
from fewshot_jax.models.frozen import stack_on_disk
from fewshot_jax.segmentation import masks
from fewshot_jax.segmentation.groups import Group
from fewshot_jax.segmentation.matching import Marked
from fewshot_jax.segmentation.network import build_cosegnet
from fewshot_jax.segmentation.pipeline import Pipeline
from fewshot_jax.segmentation.scenes import PHOTOS_IN_A_GROUP, made_up_group
from fewshot_jax.segmentation.windows import BOX
from fewshot_jax.threads import map_ahead

_QUICK_PHOTOS, _SHOWN_GROUPS, _MOST_PAIRS = 4, 24, 500


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class MaskResult(Result):
    """Means over photos, and the decision network's balanced accuracy."""

    jaccard: float
    precision: float
    pixel_accuracy: float
    decision_accuracy: float
    images: int

    def lines(self) -> list[str]:
        return [
            f"Jaccard {self.jaccard:.3f}, precision {self.precision:.1%}, pixel accuracy {self.pixel_accuracy:.1%}"
            f" over {self.images:,} photos; decisions {self.decision_accuracy:.1%}"
        ]


class MaskProtocol(Protocol):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.network = build_cosegnet(config)
        self.network.encoder.input_format(config.data)

    def load_splits(self, ways: int) -> Splits:
        return load_groups(self.config.data, ways)

    def inputs(self, image_set: ImageSet) -> ImageSet:
        """The photos and then any made-up ones, as the trainer reads them. Those count as just as many subjects."""
        real, reader, size = cast(MaskedSet, image_set), self.network.reader(cached=True), self.config.data.size
        if not (reader or self.network.scenes):
            return image_set

        def packed(whole: np.ndarray, photo: Image.Image, mask: Image.Image) -> np.ndarray:
            """For a frozen backbone: the patches of any close-up and of the whole photo, and the mask."""
            if not reader:
                return whole
            parts = [patches := reader.photo(whole[..., :3])]
            if self.network.close_up:
                parts.insert(0, reader.pack_close_up(photo, mask, patches))
            return np.dstack([*parts, np.asarray(Image.fromarray(whole[..., 3]).resize(patches.shape[:2], BOX))])

        def from_real(row: int) -> np.ndarray:
            return packed(real.images[row], real.photo(row), real.label_mask(row).coverage())

        def made_up(number: int) -> list[np.ndarray]:
            return [packed(with_coverage(*scene, size), *scene) for scene in made_up_group(number, real)]

        numbers, subjects = range(self.network.scenes), len(set(real.groups))
        names = [*real.names, *(f"made up {number % subjects}/{number}" for number in numbers)]
        counts = np.array([*real.counts, *[PHOTOS_IN_A_GROUP] * len(numbers)])
        rows = itertools.chain(
            map_ahead(from_real, real.rows), itertools.chain.from_iterable(map_ahead(made_up, numbers))
        )
        stacked = stack_on_disk(track(rows, int(counts.sum()), "Computing features"))
        return ImageSet(stacked, names, digests=names, starts=np.cumsum(counts) - counts, counts=counts)

    def evaluator(self, image_set: ImageSet, seen_classes: bool) -> Callable[[Variables], Result]:
        figures, count = self._figures(image_set, None, self.config.eval), int(image_set.counts.sum())
        return lambda variables: MaskResult(protocol="whole groups", images=count, **figures(variables))

    def validator(self, image_set: ImageSet) -> Validator:
        return self._figures(image_set, _QUICK_PHOTOS, self.validation_settings)

    def _figures(self, image_set: ImageSet, most: int | None, config: EvalConfig) -> Callable[[Variables], Any]:
        if len(set(image_set.groups)) < 2 or image_set.counts.min() < 2:
            raise UserError(f"The {config.split} split needs two subjects, and two photos in each group.")

        def evaluate(variables: Variables) -> dict[str, float]:
            pipeline, scores, described = Pipeline(self.network, variables, self.config.data.size, cached=True), [], []
            for group in track(_groups(image_set), len(image_set.names), "Segmenting groups"):
                described.append(_describe(pipeline, group, most))
                for _, predicted, truth in _masks(pipeline, group, described[-1]):
                    scores.append(masks.mask_scores(predicted[truth != VOID], truth[truth != VOID] > 0))
            means = {name: float(np.mean([each[name] for each in scores])) for name in scores[0]}
            return means | {"decision_accuracy": _decision_accuracy(pipeline, described, image_set.groups, config)}

        return evaluate

    def plot(self, folder: Path, untrained: Variables, trained: Variables, image_set: ImageSet) -> None:
        from fewshot_jax.plots.sheet import Cell, save_sheet, thumbnail

        pipeline, cells = Pipeline(self.network, trained, self.config.data.size, cached=True), []
        for group in _groups(image_set)[:_SHOWN_GROUPS]:
            for photo, predicted, truth in _masks(pipeline, group, _describe(pipeline, group, _QUICK_PHOTOS)):
                jaccard = masks.mask_scores(predicted[truth != VOID], truth[truth != VOID] > 0)["jaccard"]
                overlays = [masks.overlay(photo.resize(mask.shape[::-1]), mask) for mask in (predicted, truth > 0)]
                caption = f"{group.names[0]}\nours, then the truth: Jaccard {jaccard:.2f}"
                cells.append(Cell(list(map(thumbnail, overlays)), caption))
        save_sheet(folder / "overlays.png", cells)


def _describe(pipeline: Pipeline, group: ImageSet, most: int | None) -> list[Marked]:
    return list(map_ahead(pipeline.describe, group.images[group.rows[:most], ..., :3]))


def _masks(
    pipeline: Pipeline, group: MaskedSet, images: list[Marked]
) -> Iterator[tuple[Image.Image, masks.Mask, Labels]]:
    """Each photo with its true labels, and the mask that `segment` gives it in a folder with the others."""
    together = Group(pipeline, images)

    def one(index: int) -> tuple[Image.Image, masks.Mask, Labels]:
        photo, truth = masks.working_copy(group.photo(group.rows[index])), group.label_mask(group.rows[index]).labels
        return photo, together.cut(index, photo)[0].outline.draw((truth.shape[1], len(truth))) > 0, truth

    return map_ahead(one, range(len(images)))


def _decision_accuracy(
    pipeline: Pipeline, groups: list[list[Marked]], subjects: list[str], config: EvalConfig
) -> float:
    """Balanced: each anchor meets one photo of its group and one of another subject."""
    images, labels = (
        [image for group in groups for image in group],
        np.repeat(range(len(groups)), list(map(len, groups))),
    )
    rng, subject_of, right = np.random.default_rng(config.seed), np.array(subjects)[labels], []
    for anchor in rng.choice(len(images), min(config.episodes, _MOST_PAIRS)):
        same_group = (labels == labels[anchor]) & (np.arange(len(images)) != anchor)
        for truth, allowed in ((True, same_group), (False, subject_of != subject_of[anchor])):
            partner = images[rng.choice(np.flatnonzero(allowed))]
            right.append((pipeline.sharing(images[anchor], partner) > 0.5) == truth)
    return float(np.mean(right))


def _groups(image_set: ImageSet) -> list[MaskedSet]:
    return [cast(MaskedSet, image_set).select([index]) for index in range(len(image_set.names))]
