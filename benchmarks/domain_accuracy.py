"""The tables of `benchmarks.domains` that say how often the classifier is right, and what its fit costs."""

import dataclasses
import functools
import resource
import time
from collections.abc import Callable, Iterator

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier

from benchmarks import common
from benchmarks.domain_sets import CALTECH, CHARACTERS, LOOK_ALIKES, Pool
from benchmarks.domain_study import COMPARED, SHOTS, Figures, Study, answered, means, standardised, table
from fewshot_jax.inference.embedder import Embedder, Embedding
from fewshot_jax.inference.examples import Examples

LINEAR_MODELS = (
    RidgeClassifier(alpha=0.1),
    LogisticRegression(alpha=0.01, max_iter=500),
    LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3),
)


def best_linear_model(pool: Pool, shots: int, draws: int) -> Figures:
    """The best of three for this set and number of examples, chosen with hindsight."""
    accuracies = []
    for taught, tested in pool.draws(shots, draws):
        points, models = standardised(pool, taught), LINEAR_MODELS if shots > 1 else LINEAR_MODELS[:2]
        accuracies.append(
            [
                each.fit(points[taught], pool.labels[taught]).score(points[tested], pool.labels[tested])
                for each in models
            ]
        )
    return {"": np.mean(accuracies, 0).max()}


def accuracy(study: Study) -> None:
    def own(classifier: str, shots: int, name: str) -> Figures | None:
        if name == CALTECH and classifier == "siglip2-base":
            return None
        return {"": study.outcomes(classifier, name, shots)[0].mean()}

    def linear(classifier: str, shots: int, name: str) -> Figures | None:
        return best_linear_model(study.pool(classifier, name), shots, study.draws) if name != CALTECH else None

    def rows() -> Iterator[tuple[str, Callable[[str], Figures | None]]]:
        for shots in (1, 5, 10):
            for classifier in ("prototype", "default", "siglip2-base", "accurate"):
                yield f"{shots} a class: {classifier}", functools.partial(own, classifier, shots)
                if classifier in COMPARED:
                    yield f"{shots} a class: scikit-learn on its features", functools.partial(linear, classifier, shots)

    table(rows(), (LOOK_ALIKES, CALTECH))


def shortcuts(study: Study) -> None:
    def measure(classifier: str, name: str) -> Figures:
        return {f"{shots} a class": study.outcomes(classifier, name, shots)[0].mean() for shots in (1, 5, 10)}

    classifiers = "default, exact", "default", "accurate, exact", "accurate"
    table(((each, functools.partial(measure, each)) for each in classifiers), [CALTECH])


def names(study: Study) -> None:
    def measure(shots: int, name: str) -> Figures:
        pool, results = study.pool("accurate", name), []
        classes = pool.examples.classes.tolist()
        codes = pool.embedder.model.network.encoder.embed_names([f"class {number}" for number in range(pool.ways)])
        for seed, (taught, tested) in enumerate(pool.draws(shots, study.draws)):
            examples, shifted = (
                pool.selected(taught),
                np.roll(pool.examples.name_vectors, 1 + seed % (pool.ways - 1), 0),
            )
            kinds = {"right": examples.name_vectors, "no": [], "meaningless": codes, "swapped": shifted}
            rules = {
                kind: pool.fit(dataclasses.replace(examples, names=dict(zip(classes, vectors, strict=False))))
                for kind, vectors in kinds.items()
            }
            results.append(
                {
                    f"{kind} names": np.mean(pool.answers(rule, tested).index == pool.labels[tested])
                    for kind, rule in rules.items()
                }
            )
        return means(results)

    table((f"{shots} a class", functools.partial(measure, shots)) for shots in (1, SHOTS))


def omniglot(study: Study) -> None:
    """The first 60 characters of Omniglot's test alphabets, all at once."""
    embedded = study.pool("omniglot", CHARACTERS)
    common.print_header(["Head", "1 a class", f"{SHOTS} a class"])
    for head in ("prototype", "auto", "lda", "ridge", "logistic"):
        pool = dataclasses.replace(embedded, embedder=Embedder(embedded.embedder.stored, head=head))
        common.print_row(head, *(f"{100 * answered(pool, shots, study.draws)[0].mean():.2f}" for shots in (1, SHOTS)))


def speed(study: Study) -> None:
    """Random features of the real width stand in for photos. The peak is the process's, so run this table alone."""
    common.print_header(["Model", "Classes", "Examples", "Fit, s", "Estimate, s", "Peak memory so far, GB"])
    for ways, shots in ((50, 10), (5000, 20)):
        for classifier in ("default", "accurate"):
            pool, rng, count = study.pool(classifier, "blood_cells"), np.random.default_rng(0), ways * shots
            features = rng.standard_normal((ways, shots, pool.examples.embedding.features.shape[1]), np.float32)
            features += rng.standard_normal(features[:, :1].shape, np.float32) / 4
            labels = np.repeat(np.arange(ways), shots).tolist()
            examples = Examples(Embedding(features.reshape(count, -1)), labels, [None] * count, [None] * count)
            start = time.perf_counter()
            checker, fitted = pool.checker(examples), time.perf_counter()
            str(checker.estimate)
            seconds, peak = (
                np.diff([start, fitted, time.perf_counter()]),
                resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            )
            common.print_row(classifier, ways, count, *seconds.round(2), f"{peak / 1e6:.1f}")
            del features, examples, checker
