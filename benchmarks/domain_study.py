"""What the tables of `benchmarks.domains` share."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from benchmarks import common
from benchmarks.domain_sets import DOMAINS, Pool
from fewshot_jax.heads.auto import blocks_or_whole
from fewshot_jax.heads.auto_blocks import columns
from fewshot_jax.inference.deciding import blocks_of
from fewshot_jax.losses.distances import unit_length

SHOTS = 5
COMPARED = ("prototype", "default", "accurate")
Figures = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Study:
    """How the tables are measured. `exact` runs the encoders in float32, on all patches."""

    draws: int
    exact: bool

    def pool(self, classifier: str, name: str) -> Pool:
        return Pool.of(classifier, name, self.exact)

    def outcomes(self, classifier: str, name: str, shots: int) -> tuple[np.ndarray, np.ndarray]:
        return answered(self.pool(classifier, name), shots, self.draws)


def table(rows: Iterable[tuple[str, Callable[[str], Figures | None]]], others: Sequence[str] = ()) -> None:
    """Each function gives some named figures for a set, which become rows of percentages."""
    common.print_header(["", "Mean", *DOMAINS, *others])
    for title, measure in rows:
        results = [measure(name) or {} for name in (*DOMAINS, *others)]
        for key in results[0]:
            mean = np.mean([each[key] for each in results[: len(DOMAINS)]])
            cells = [f"{100 * each[key]:.1f}" if key in each else "" for each in results]
            common.print_row(", ".join(filter(None, (title, key))), f"{100 * mean:.1f}", *cells)


def means(draws: list[Figures]) -> Figures:
    return {key: float(np.mean([each[key] for each in draws])) for key in draws[0]}


@functools.cache
def answered(pool: Pool, shots: int, draws: int) -> tuple[np.ndarray, np.ndarray]:
    """Whether each answer of each draw was right, and its score."""
    hits, scores = [], []
    for taught, tested in pool.draws(shots, draws):
        answers = pool.answers(pool.fit(pool.selected(taught)), tested)
        hits.append(answers.index == pool.labels[tested])
        scores.append(answers.score)
    return np.array(hits), np.array(scores)


def standardised(pool: Pool, taught: np.ndarray) -> np.ndarray:
    """Each block at unit length, then centred and of unit variance, in the span of the examples to save time."""
    features = pool.examples.embedding.features.astype(float)
    parts = [
        unit_length(features[:, part])
        for part in columns(blocks_or_whole(blocks_of(pool.embedder.model), features.shape[1]))
    ]
    points = np.hstack(
        [(each - each[taught].mean(0)) / np.sqrt(each[taught].var(0).sum() * len(parts)) for each in parts]
    )
    return points @ np.linalg.qr(points[taught].T)[0]
