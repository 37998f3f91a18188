"""CoSegNet, trained on masks, triplets and decisions together."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray
from PIL import Image

from fewshot_jax.config.schema import AugmentConfig, Config, EvalConfig
from fewshot_jax.data.augment import Episode, augment
from fewshot_jax.data.coseg import MaskedSet, load_groups
from fewshot_jax.data.image_set import ImageSet, Splits
from fewshot_jax.encoders.checkpoints import load_backbone
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.frozen import cached_features
from fewshot_jax.losses.episodic import Scalar
from fewshot_jax.methods import triplet_term
from fewshot_jax.methods.base import Figures, Method, Result
from fewshot_jax.models.network import Variables, infer
from fewshot_jax.segmentation import groups as cosegmentation
from fewshot_jax.segmentation import masks
from fewshot_jax.segmentation.distractors import with_distractors
from fewshot_jax.segmentation.network import BACKBONE_CUES, CoSegNet, Description, match

_QUICK_PHOTOS, _SHOWN_GROUPS, _MOST_PAIRS = 4, 24, 500


class CosegmentMethod(Method):
    """An episode is `ways` groups of different subjects. Each image's last channel is its mask, from 0 to 255."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        shape = config.training_episode
        if shape.ways < 4 or shape.groups != shape.ways or config.transductive:
            raise UserError("Co-segmentation trains on at least 4 ways, in as many groups, and is never transductive.")
        if config.data.split != "shuffled" or (config.model.has_frozen_backbone and config.augment != AugmentConfig()):
            raise UserError("Co-segmentation splits by subject, and a frozen backbone takes no augment.* settings.")
        self.network = CoSegNet(config.model)
        self.figure_names = ("mask_loss", "decision_loss", *triplet_term.figure_names(config.triplet))

    def load_splits(self, ways: int) -> Splits:
        return load_groups(self.config.data, ways)

    def prepare(self, image_set: ImageSet) -> ImageSet:
        if not self.config.model.has_frozen_backbone:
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

    def init(self, key: PRNGKeyArray, episode: Episode) -> Variables:
        variables = dict(self.network.init(key, episode[0, ..., :-1], train=True))
        return variables | triplet_term.init_state(episode.shape[0] * episode.shape[1])

    def loss(self, variables: Variables, episode: Episode, key: PRNGKeyArray) -> tuple[Scalar, Variables, Figures]:
        augment_key, paste_key, triplet_key = jax.random.split(key, 3)
        network, (ways, each) = self.network.clone(dtype=self.dtype), episode.shape[:2]
        episode = augment(augment_key, episode, self.config.augment)
        inputs, objects, targets = with_distractors(
            paste_key, episode, BACKBONE_CUES * self.config.model.has_frozen_backbone
        )
        images, state = network.apply(variables, inputs, train=True, method="describe", mutable=["batch_stats"])

        def meet(partners: np.ndarray) -> tuple[Array, Array]:
            return jax.vmap(match)(images, jax.tree.map(lambda part: part[partners.ravel()], images))

        order = np.arange(ways * each).reshape(ways, each)
        matches, same = jax.tree.map(
            lambda *parts: jnp.stack(parts), *(meet(np.roll(order, n, 1)) for n in range(1, each))
        )
        # Distractors come from the next group, so negatives are two groups away and hold none of each other.
        _, different = meet(np.roll(order, (2, 1), (0, 1)))
        logits = infer(network, variables, "segment", images, matches.mean(0))
        mask_loss = _mask_loss(logits, targets) + _mask_loss(images.saliency, objects)
        decisions = infer(network, variables, "decide", jnp.stack([same[0], different]))
        decision_loss = optax.sigmoid_binary_cross_entropy(decisions, jnp.array([[1.0], [0.0]])).mean()
        labels = jnp.arange(ways).repeat(each)
        term, memory, figures = triplet_term.triplet_term(
            self.config.triplet, variables, images.embedding, labels, ways, triplet_key
        )
        figures |= {"mask_loss": mask_loss, "decision_loss": decision_loss}
        return mask_loss + decision_loss + self.config.triplet.weight * term, dict(state) | memory, figures

    def evaluator(self, image_set: ImageSet, config: EvalConfig, quick: bool = False) -> Callable[[Variables], Result]:
        if len(set(image_set.groups)) < 2 or image_set.counts.min() < 2:
            raise UserError(f"The {config.split} split needs two subjects, and two photos in each group.")
        scored = image_set.part(0, _QUICK_PHOTOS) if quick else image_set

        def evaluate(variables: Variables) -> Result:
            variables = jax.device_put(variables)
            groups = self._describe(variables, image_set, scored)
            scores = [masks.mask_scores(*pair) for _, *pair in self._masks(variables, scored, groups)]
            means = {name: float(np.mean([each[name] for each in scores])) for name in scores[0]}
            decisions = self._decision_accuracy(variables, scored, groups, config)
            return {"protocol": "whole groups", **means, "decision_accuracy": decisions, "images": len(scores)}

        return evaluate

    def check_progress(self, figures: Mapping[str, float]) -> None:
        triplet_term.refuse_collapse(figures)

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
        inputs = self.prepare(whole)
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


def _mask_loss(logits: Float[Array, "batch patches"], targets: Float[Array, "batch side side"]) -> Scalar:
    """Cross-entropy, plus one minus the soft Jaccard index so that small objects count."""
    grid = round(logits.shape[1] ** 0.5)
    targets = jax.image.resize(targets, (len(targets), grid, grid), "linear").reshape(logits.shape)
    predicted = jax.nn.sigmoid(logits)
    jaccard = (jnp.minimum(predicted, targets).sum(1) + 0.1) / (jnp.maximum(predicted, targets).sum(1) + 0.1)
    return optax.sigmoid_binary_cross_entropy(logits, targets).mean() + 1 - jaccard.mean()
