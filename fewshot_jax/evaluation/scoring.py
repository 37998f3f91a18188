"""Scoring a model on one part of its data, with the result labelled and leaks refused."""

import dataclasses
from collections.abc import Callable

from fewshot_jax.config import Config, registry
from fewshot_jax.data.image_set import ImageSet, Splits
from fewshot_jax.data.provenance import TrainedOn
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation.protocols import Protocol
from fewshot_jax.evaluation.results import Result
from fewshot_jax.storage.models import StoredModel


def build_protocol(config: Config) -> Protocol:
    return registry.objective_class(config.method).protocol(config)


def unseen_part(splits: Splits, part: str, trained_on: TrainedOn) -> ImageSet:
    if (image_set := getattr(splits, part)) is None:
        raise UserError(
            "There is no validation split: data.train_on_validation is true, or too few images are left for one."
        )
    trained_on.refuse_overlap(image_set, splits.shares_classes and part != "all")
    return image_set


def scorer(protocol: Protocol, splits: Splits, trained_on: TrainedOn) -> Callable[[StoredModel], Result]:
    config, seen = protocol.config, splits.shares_classes and trained_on.held_out_images
    evaluate = protocol.evaluator(unseen_part(splits, config.eval.split, trained_on), seen)

    def score(model: StoredModel) -> Result:
        return dataclasses.replace(
            evaluate(model.variables),
            method=config.method,
            source=config.data.source,
            split="images" if splits.shares_classes else config.data.split,
            part=config.eval.split,
            classes="seen" if seen else "unseen",
            steps=model.steps,
        )

    return score
