"""The classifier on users' own domains: its accuracy, how far it can be trusted, and how well it checks itself.

Needs domains/, photos/ and omniglot/ under $FEWSHOT_JAX_DATA, and cleanlab for the table `misfiled`.
"""

import argparse
import dataclasses
import functools
import resource
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from benchmarks import common
from benchmarks.domain_sets import CALTECH, CHARACTERS, CLASSIFIERS, DOMAINS, EXACT, LOOK_ALIKES, Pool, joined
from fewshot_jax.command import prepare_process
from fewshot_jax.heads.auto import blocks_or_whole
from fewshot_jax.heads.auto_blocks import columns
from fewshot_jax.inference.deciding import blocks_of
from fewshot_jax.inference.embedder import Embedder, Embedding
from fewshot_jax.inference.examples import Examples, rows_of
from fewshot_jax.inference.suggesting import worth_labelling
from fewshot_jax.inference.suspects import misfiling_doubts
from fewshot_jax.losses.distances import unit_length

SHOTS = 5
COMPARED = ("prototype", "default", "accurate")
LINEAR_MODELS = (
    RidgeClassifier(alpha=0.1),
    LogisticRegression(alpha=0.01, max_iter=500),
    LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3),
)
Figures = dict[str, float]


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
def outcomes(classifier: str, name: str, shots: int, draws: int) -> tuple[np.ndarray, np.ndarray]:
    return answered(Pool.of(classifier, name), shots, draws)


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


def best_linear_model(classifier: str, name: str, shots: int, draws: int) -> Figures:
    """The best of three for this set and number of examples, chosen with hindsight."""
    pool, accuracies = Pool.of(classifier, name), []
    for taught, tested in pool.draws(shots, draws):
        points, models = standardised(pool, taught), LINEAR_MODELS if shots > 1 else LINEAR_MODELS[:2]
        accuracies.append(
            [
                each.fit(points[taught], pool.labels[taught]).score(points[tested], pool.labels[tested])
                for each in models
            ]
        )
    return {"": np.mean(accuracies, 0).max()}


def accuracy(draws: int) -> None:
    def own(classifier: str, shots: int, name: str) -> Figures | None:
        if name == CALTECH and classifier == "siglip2-base":
            return None
        return {"": outcomes(classifier, name, shots, draws)[0].mean()}

    def linear(classifier: str, shots: int, name: str) -> Figures | None:
        return best_linear_model(classifier, name, shots, draws) if name != CALTECH else None

    def rows() -> Iterator[tuple[str, Callable[[str], Figures | None]]]:
        for shots in (1, 5, 10):
            for classifier in ("prototype", "default", "siglip2-base", "accurate"):
                yield f"{shots} a class: {classifier}", functools.partial(own, classifier, shots)
                if classifier in COMPARED:
                    yield f"{shots} a class: scikit-learn on its features", functools.partial(linear, classifier, shots)

    table(rows(), (LOOK_ALIKES, CALTECH))


def shortcuts(draws: int) -> None:
    def measure(classifier: str, name: str) -> Figures | None:
        if name == CALTECH and classifier == "default, int8":
            return None
        return {f"{shots} a class": outcomes(classifier, name, shots, draws)[0].mean() for shots in (1, 5, 10)}

    classifiers = "default, exact", "default", "default, int8"
    table(((each, functools.partial(measure, each)) for each in classifiers), [CALTECH])


def calibration_error(hits: np.ndarray, scores: np.ndarray) -> float:
    bins = np.minimum(scores * 10, 9).astype(int)
    return np.abs(np.bincount(bins.ravel(), (scores - hits).ravel())).sum() / hits.size


def calibration(draws: int) -> None:
    def measure(classifier: str, shots: int, name: str) -> Figures:
        return {"": calibration_error(*outcomes(classifier, name, shots, draws))}

    pairs = [(classifier, shots) for shots in (SHOTS, 1) for classifier in COMPARED]
    table(
        ((f"{shots} a class: {each}", functools.partial(measure, each, shots)) for each, shots in pairs), [LOOK_ALIKES]
    )


def known(draws: int) -> None:
    def measure(classifier: str, shots: int, name: str) -> Figures:
        pool, unrelated, results = Pool.of(classifier, name), Pool.of(classifier, LOOK_ALIKES), []
        for classes, rng in pool.shuffled_classes(draws):
            chosen = rng.permutation(pool.ways)[: (pool.ways + 1) // 2]
            taught = joined([classes[label][:shots] for label in chosen])
            tested = np.setdiff1d(np.arange(len(pool.labels)), taught)
            rule, is_own = pool.fit(pool.selected(taught)), np.isin(pool.labels[tested], chosen)
            if classifier == "prototype":  # As the last release ranked them.
                ranked = pool.answers(rule.with_threshold(0.0, pool.embedder), tested).familiarity
                results.append({"AUROC": roc_auc_score(is_own, ranked)})
                continue
            answers = pool.answers(rule, tested)
            results.append(
                {
                    "AUROC": roc_auc_score(is_own, answers.familiarity),
                    "own photos known": answers.known[is_own].mean(),
                    "strangers known": answers.known[~is_own].mean(),
                    "unrelated photos known": rule.decide_all(unrelated.examples.embedding).known.mean(),
                }
            )
        return means(results)

    table(
        (f"{shots} a class: {each}", functools.partial(measure, each, shots))
        for shots in (SHOTS, 1)
        for each in COMPARED
    )


def names(draws: int) -> None:
    def measure(shots: int, name: str) -> Figures:
        pool, results = Pool.of("accurate", name), []
        classes = pool.examples.classes.tolist()
        codes = pool.embedder.model.network.encoder.embed_names([f"class {number}" for number in range(pool.ways)])
        for seed, (taught, tested) in enumerate(pool.draws(shots, draws)):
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


def estimate(draws: int) -> None:
    def measure(classifier: str, name: str) -> Figures:
        pool, results = Pool.of(classifier, name), []
        for taught, tested in pool.draws(SHOTS, draws):
            checker = pool.checker(pool.selected(taught))
            truth = np.mean(pool.answers(checker.validation.rule, tested).index == pool.labels[tested])
            guess, low, high, _ = checker.estimate
            results.append({"bias": guess - truth, "in the interval": low <= truth <= high, "its width": high - low})
        return means(results)

    table((each, functools.partial(measure, each)) for each in ("default", "accurate"))


def misfiled(draws: int) -> None:
    from cleanlab.rank import get_label_quality_scores

    def measure(name: str) -> Figures:
        pool, results = Pool.of("default", name), []
        for classes, rng in pool.shuffled_classes(draws):
            taught = joined([rows[:8] for rows in classes])
            is_wrong = np.isin(taught, [rows[0] for rows in classes])
            labels = (pool.labels[taught] + is_wrong * rng.integers(1, pool.ways, len(taught))) % pool.ways
            examples = dataclasses.replace(pool.selected(taught), labels=pool.examples.classes[labels].tolist())
            doubts = misfiling_doubts(pool.checker(examples).validation)[0]
            points, folds = standardised(pool, taught)[taught], StratifiedKFold(5)
            chances = cross_val_predict(LogisticRegression(alpha=0.1), points, labels, cv=folds, method="predict_proba")
            theirs = roc_auc_score(is_wrong, -get_label_quality_scores(labels, chances))
            results.append({"AUROC": roc_auc_score(is_wrong, doubts), "cleanlab's": theirs})
        return means(results)

    table([("", measure)])


def labelling(draws: int) -> None:
    """A heap whose classes have from 16 photos down to 2. Each round labels as many photos as there are classes."""

    def measure(name: str) -> Figures:
        pool, results = Pool.of("default", name), []
        for classes, rng in pool.shuffled_classes(draws):
            ends = 1 + rng.permutation(np.geomspace(16, 2, pool.ways).round().astype(int))
            first, heap, tested = (
                joined(each) for each in zip(*map(np.split, classes, [(1, end) for end in ends]), strict=True)
            )
            weights, order = 1 / np.bincount(pool.labels[tested])[pool.labels[tested]], rng.permutation(heap)
            rules = {
                f"{rounds} labels a class at random": pool.fit(
                    pool.selected(joined([first, order[: rounds * pool.ways]]))
                )
                for rounds in (2, 3)
            }
            taught, rule = first, pool.fit(pool.selected(first))
            for rounds in (1, 2, 3):
                left = np.setdiff1d(heap, taught)
                chosen = worth_labelling(rule, pool.selected(taught), rows_of(pool.examples.embedding, left), pool.ways)
                taught = joined([taught, left[[each.index for each in chosen]]])
                rule = rules[f"{rounds} as suggested"] = pool.fit(pool.selected(taught))
            results.append(
                {
                    key: np.average(pool.answers(each, tested).index == pool.labels[tested], weights=weights)
                    for key, each in rules.items()
                }
            )
        return means(results)

    table([("", measure)])


def omniglot(draws: int) -> None:
    """The first 60 characters of Omniglot's test alphabets, all at once."""
    embedded = Pool.of("omniglot", CHARACTERS)
    common.print_header(["Head", "1 a class", f"{SHOTS} a class"])
    for head in ("prototype", "auto", "lda", "ridge", "logistic"):
        pool = dataclasses.replace(embedded, embedder=Embedder(embedded.embedder.stored, head=head))
        common.print_row(head, *(f"{100 * answered(pool, shots, draws)[0].mean():.2f}" for shots in (1, SHOTS)))


def speed(_draws: int) -> None:
    """Random features of the real width stand in for photos. The peak is the process's, so run this table alone."""
    common.print_header(["Model", "Classes", "Examples", "Fit, s", "Estimate, s", "Peak memory so far, GB"])
    for ways, shots in ((50, 10), (5000, 20)):
        for classifier in ("default", "accurate"):
            pool, rng, count = Pool.of(classifier, "blood_cells"), np.random.default_rng(0), ways * shots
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


TABLES = {
    each.__name__: each
    for each in (accuracy, shortcuts, calibration, known, names, estimate, misfiled, labelling, omniglot, speed)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=[name for name in TABLES if name != "speed"])
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--exact", action="store_true", help="run the encoders in float32, on all patches")
    arguments = parser.parse_args()
    if arguments.exact:
        CLASSIFIERS.update({name: (model, settings | EXACT) for name, (model, settings) in CLASSIFIERS.items()})
    prepare_process()
    common.print_machine("scikit-learn")
    for name in arguments.tables:
        print(f"{name}\n")
        TABLES[name](arguments.draws)
        print()


if __name__ == "__main__":
    main()
