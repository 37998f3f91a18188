"""Scoring a model on one part of its data, with the result labelled and leaks refused."""

from collections.abc import Callable

from fewshot_jax.data.image_set import ImageSet, Splits
from fewshot_jax.data.provenance import TrainedOn
from fewshot_jax.errors import UserError
from fewshot_jax.methods.base import Method, Result
from fewshot_jax.storage.models import StoredModel


def unseen_part(splits: Splits, part: str, trained_on: TrainedOn) -> ImageSet:
    if (image_set := getattr(splits, part)) is None:
        raise UserError("There is no validation split, since data.train_on_validation is true.")
    trained_on.refuse_overlap(image_set, splits.shares_classes and part != "all")
    return image_set


def scorer(method: Method, splits: Splits, trained_on: TrainedOn) -> Callable[[StoredModel], Result]:
    config = method.config
    evaluate = method.evaluator(unseen_part(splits, config.eval.split, trained_on), config.eval)
    labels = {
        "method": config.method,
        "source": config.data.source,
        "split": "images" if splits.shares_classes else config.data.split,
        "part": config.eval.split,
        "classes": "seen" if splits.shares_classes and trained_on.held_out_images else "unseen",
    }
    return lambda model: evaluate(model.variables) | labels | {"steps": model.steps}


def describe_result(result: Result) -> str:
    """A result in words, for people."""
    held_out = "unseen classes" if result["classes"] == "unseen" else "held-out images of seen classes"
    lines = [f"{result['source']}, {result['part']} part ({held_out}), protocol: {result['protocol']}"]
    if "jaccard" in result:
        lines.append(
            f"  Jaccard {result['jaccard']:.3f}, precision {result['precision']:.1%}, pixel accuracy"
            f" {result['pixel_accuracy']:.1%} over {result['images']:,} photos;"
            f" decisions {result['decision_accuracy']:.1%}"
        )
    if "auc" in result:
        lines.append(f"  AUC {result['auc']:.4f} over {result['pairs']:,} pairs")
        lines += [
            f"  recall {result[f'recall_at_{rate}']:.1%} at a false-positive rate of {rate}"
            f" (squared distance under {result[f'threshold_at_{rate}']:.3g})"
            for rate in ("1e-3", "1e-2")
        ]
        lines.append(f"  precision at 1 {result['precision_at_1']:.1%}, MAP@R {result['map_at_r']:.1%}")
    if "accuracy" in result:
        lines.append(
            f"  {result['ways']}-way {result['shots']}-shot accuracy {result['accuracy']:.2%} ± {result['ci95']:.2%}"
            f" (95% interval, {result['episodes']:,} episodes{', queries of one class' * result['one_class']})"
        )
    return "\n".join(lines)
