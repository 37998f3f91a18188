"""Judging a run that was trained on all examples, by training it again without each part of them."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

from fewshot_jax.config import Config, updated
from fewshot_jax.console import console
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.encoders.base import Variables
from fewshot_jax.errors import Interrupted
from fewshot_jax.evaluation.verdict import Verdict
from fewshot_jax.models import Model
from fewshot_jax.models.frozen import network_inputs, stack_on_disk
from fewshot_jax.models.untrained import untrained_config

FOLDS = 3

Marks = Bool[np.ndarray, "images"]


def kept_in_every_fold(count: int) -> int:
    """The fewest images that a fold trains on, of a class of `count`."""
    return count - math.ceil(count / FOLDS)


def cross_validate(
    config: Config, examples: ImageSet, inputs: ImageSet, train_on: Callable[[ImageSet], Variables]
) -> Verdict:
    """Each image is classified by a model that never saw it, and by the untrained one with the same examples.

    Args:
        config: the run's settings.
        examples: the pixels of all that it was trained on.
        inputs: the same, as its network reads them.
        train_on: trains from the start on a part of `inputs`.

    Returns:
        The comparison.
    """
    # So that both share the cached features.
    same_backbone = {"model.precision": config.model.precision, "model.patch_share": config.model.patch_share}
    baseline = Model.of(updated(untrained_config(config.model.encoder), same_backbone), {})
    baseline_inputs = network_inputs(examples, baseline.network.encoder, config.data)
    # A class's images are in the order of their identities, which says nothing of when or how they were taken.
    folds: Int[np.ndarray, "images"] = np.arange(len(examples.labels)) % FOLDS
    trained, untrained = np.zeros((2, len(folds)), bool)
    for fold in range(FOLDS):
        console.print(f"Cross-validating: fold {fold + 1} of {FOLDS}.")
        held_out = folds == fold
        try:
            model = Model.of(config, train_on(_without(inputs, held_out)))
        except Interrupted as stop:
            message = "Stopped. The model is saved, and the same command starts its cross-validation again."
            raise Interrupted(message, stop.signal_number) from None
        trained[held_out] = _is_right(model, inputs, held_out)
        untrained[held_out] = _is_right(baseline, baseline_inputs, held_out)
    return Verdict.of(
        trained,
        untrained,
        folds=FOLDS,
        tested_classes=len(examples.names),
        protocol="transductive" if model.network.head.transductive else "inductive",
        method=config.method,
        source=config.data.source,
        split=config.data.split,
        part="all",
        classes="seen",
        steps=config.train.steps,
    )


def _without(inputs: ImageSet, held_out: Marks) -> ImageSet:
    """The array keeps its shape, so that the run's compiled step serves, but holds nothing of the held-out images."""
    counts = np.bincount(inputs.labels[~held_out])
    rows = np.resize(inputs.rows[~held_out], len(inputs.images))
    images = stack_on_disk(inputs.images[row] for row in rows)
    return dataclasses.replace(inputs, images=images, starts=np.cumsum(counts) - counts, counts=counts, identities=())


def _is_right(model: Model, inputs: ImageSet, held_out: Marks) -> Marks:
    network, labels = model.network, inputs.labels
    names = network.encoder.embed_names(inputs.names) if network.head.reads_names else None
    features = model.embed_rows(inputs.images, inputs.rows)
    state = model.fit(features[~held_out], labels[~held_out], len(inputs.names), names)
    return np.asarray(model.logits(state, features[held_out])).argmax(1) == labels[held_out]
