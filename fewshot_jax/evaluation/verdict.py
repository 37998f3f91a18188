"""Whether training helped: a trained and an untrained classifier, on the same held-out images."""

import dataclasses
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Bool

from fewshot_jax.evaluation.results import Result

_SIGNIFICANCE = 0.05
_ADVICE = {
    "better": "Training helps here: use the run.",
    "worse": "Training hurts here: use the untrained model.",
    "unclear": "These images show no clear difference, so the untrained model is the simpler choice.",
}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Verdict(Result):
    """The cross-validated accuracy of training on all examples, beside that of not training.

    Attributes:
        accuracy: the share of the images that a model trained without them got right.
        low, high: its 95% interval for other images of these classes.
        untrained_accuracy: the same for the encoder as a ready model, with the same examples.
        gained, lost: how many images only the trained classifier got right, and only the untrained one.
        p_value: the chance of so uneven a count if the two were equally good (McNemar's exact test).
        verdict: `better` or `worse` if that chance is under 5%, and otherwise `unclear`.

    Example:
        >>> right = np.arange(20) < 16
        >>> Verdict.of(right, right & (np.arange(20) > 6), folds=3, tested_classes=2, protocol="inductive").verdict
        'better'
    """

    accuracy: float
    low: float
    high: float
    untrained_accuracy: float
    gained: int
    lost: int
    p_value: float
    verdict: Literal["better", "worse", "unclear"]
    folds: int
    tested_images: int
    tested_classes: int

    @classmethod
    def of(cls, trained: Bool[np.ndarray, "images"], untrained: Bool[np.ndarray, "images"], **fields: Any) -> Self:
        """From whether each classifier got each image right."""
        from scipy.stats import binomtest  # It would delay the first step by a second.

        gained, lost = int((trained & ~untrained).sum()), int((untrained & ~trained).sum())
        p_value = float(binomtest(gained, gained + lost).pvalue) if gained + lost else 1.0
        interval = binomtest(int(trained.sum()), len(trained)).proportion_ci(method="wilson")
        return cls(
            accuracy=float(trained.mean()),
            low=float(interval.low),
            high=float(interval.high),
            untrained_accuracy=float(untrained.mean()),
            gained=gained,
            lost=lost,
            p_value=p_value,
            verdict="unclear" if p_value >= _SIGNIFICANCE else "better" if gained > lost else "worse",
            tested_images=len(trained),
            **fields,
        )

    def lines(self) -> list[str]:
        return [
            f"trained accuracy {self.accuracy:.1%} (95% interval {self.low:.1%} to {self.high:.1%}),"
            f" untrained {self.untrained_accuracy:.1%}",
            f"{self.folds} folds of {self.tested_images:,} images in {self.tested_classes:,} classes:"
            f" training gained {self.gained:,} images and lost {self.lost:,} (p = {self.p_value:.2g})",
            _ADVICE[self.verdict],
        ]
