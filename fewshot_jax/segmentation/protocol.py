"""Testing CoSegNet: whole groups of photos, scored at their masks' own size."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np
from PIL import Image

from fewshot_jax.config.schema import Config, EvalConfig
from fewshot_jax.data.coseg import MaskedSet, load_groups
from fewshot_jax.data.image_set import ImageSet, Splits
from fewshot_jax.encoders.base import Variables
from fewshot_jax.encoders.checkpoints import load_backbone
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.protocols import Protocol, Validator
from fewshot_jax.evaluation.results import Result
from fewshot_jax.models.frozen import cached_features
from fewshot_jax.segmentation import groups as cosegmentation
from fewshot_jax.segmentation import masks
from fewshot_jax.segmentation.network import Description, build_cosegnet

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
        if not self.network.encoder.is_frozen:
            return image_set
        backbone = load_backbone(self.config.model.encoder)

        def compute(image: np.ndarray) -> np.ndarray:
            patches = np.asarray(cosegmentation.backbone_patches(backbone.module, backbone.variables, image[..., :3]))
            coverage = Image.fromarray(image[..., 3]).resize(patches.shape[:2], Image.Resampling.BOX)
            return np.dstack([patches, np.asarray(coverage)])

        # Cached group by group, so that every split and fold shares them.
        identity = "patches", backbone.fingerprint, self.config.data.size
        groups = [cached_features(image_set.select([i]), identity, compute).images for i in range(len(image_set.names))]
        return dataclasses.replace(
            image_set, images=np.concatenate(groups), starts=np.cumsum(image_set.counts) - image_set.counts
        )

    def evaluator(self, image_set: ImageSet, seen_classes: bool) -> Callable[[Variables], Result]:
        figures, count = self._figures(image_set, image_set, self.config.eval), int(image_set.counts.sum())
        return lambda variables: MaskResult(protocol="whole groups", images=count, **figures(variables))

    def validator(self, image_set: ImageSet) -> Validator:
        return self._figures(image_set, image_set.part(0, _QUICK_PHOTOS), self.validation_settings)

    def _figures(self, image_set: ImageSet, scored: ImageSet, config: EvalConfig) -> Callable[[Variables], Any]:
        if len(set(image_set.groups)) < 2 or image_set.counts.min() < 2:
            raise UserError(f"The {config.split} split needs two subjects, and two photos in each group.")

        def evaluate(variables: Variables) -> dict[str, float]:
            variables = jax.device_put(variables)
            groups = self._describe(variables, image_set, scored)
            scores = [masks.mask_scores(*pair) for _, *pair in self._masks(variables, scored, groups)]
            means = {name: float(np.mean([each[name] for each in scores])) for name in scores[0]}
            decisions = self._decision_accuracy(variables, scored, groups, config)
            return means | {"decision_accuracy": decisions}

        return evaluate

    def plot(self, folder: Path, untrained: Variables, trained: Variables, image_set: ImageSet) -> None:
        from fewshot_jax.plots.sheet import Cell, save_sheet, thumbnail

        image_set = image_set.select(range(min(len(image_set.names), _SHOWN_GROUPS)))
        shown, cells = image_set.part(0, _QUICK_PHOTOS), []
        results = self._masks(trained, shown, self._describe(trained, image_set, shown))
        for label, (row, predicted, truth) in zip(shown.labels, results, strict=True):
            photo = Image.fromarray(shown.images[row, ..., :3]).resize(truth.shape[::-1])
            jaccard = masks.mask_scores(predicted, truth)["jaccard"]
            caption = f"{shown.names[label]}\nours, then the truth: Jaccard {jaccard:.2f}"
            cells.append(Cell([thumbnail(masks.overlay(photo, mask)) for mask in (predicted, truth)], caption))
        save_sheet(folder / "overlays.png", cells)

    def _describe(self, variables: Variables, whole: ImageSet, wanted: ImageSet) -> list[list[Description]]:
        """The first images of each group of `whole`, as many as `wanted` has."""
        inputs = self.inputs(whole)
        return [
            [
                cosegmentation.describe(self.network, variables, image[..., :-1])
                for image in inputs.images[start : start + count]
            ]
            for start, count in zip(inputs.starts, wanted.counts, strict=True)
        ]

    def _masks(
        self, variables: Variables, image_set: ImageSet, groups: list[list[Description]]
    ) -> Iterator[tuple[int, masks.Mask, masks.Mask]]:
        """Each row with its predicted and its true mask."""
        for start, images in zip(image_set.starts, groups, strict=True):
            pixels = image_set.images[start : start + len(images), ..., :3]
            for row, (probabilities, _) in enumerate(
                cosegmentation.segment_group(self.network, variables, images, pixels.__getitem__), start
            ):
                truth = cast(MaskedSet, image_set).mask(row)
                yield row, masks.at_size(probabilities, *truth.shape[::-1]), truth

    def _decision_accuracy(
        self, variables: Variables, image_set: ImageSet, groups: list[list[Description]], config: EvalConfig
    ) -> float:
        """Balanced: each anchor meets one photo of its group and one of another subject."""
        images, labels = [image for group in groups for image in group], image_set.labels
        rng, subjects, right = np.random.default_rng(config.seed), np.array(image_set.groups)[labels], []
        for anchor in rng.choice(len(images), min(config.episodes, _MOST_PAIRS)):
            same_group = (labels == labels[anchor]) & (np.arange(len(images)) != anchor)
            for truth, allowed in ((True, same_group), (False, subjects != subjects[anchor])):
                partner = images[rng.choice(np.flatnonzero(allowed))]
                right.append(
                    bool(cosegmentation.share_an_object(self.network, variables, images[anchor], partner)) == truth
                )
        return float(np.mean(right))
