"""Each table's runs, and the published figure for each cell."""

import dataclasses
from collections.abc import Mapping, Sequence

from fewshot_jax.config.keys import Settings
from fewshot_jax.data.coseg import FOLDS


@dataclasses.dataclass(frozen=True)
class Run:
    name: str  # Its folder. Tables that name the same run share it.
    preset: str
    overrides: Settings = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Cell:
    runs: Sequence[Run]  # More than one are folds, pooled by their numbers of images.
    key: str = "accuracy"
    published: float | None = None
    test: Settings = dataclasses.field(default_factory=dict)  # How the test differs from the run's own.
    direction: str | None = None  # Of a one-pixel shift of the queries.


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Mapping[str, Sequence[Cell]]
    seeds: int = 1
    controls: Mapping[str, str] = dataclasses.field(default_factory=dict)  # The row that each row is tested against.


_SETTINGS = [(5, 1), (5, 5), (20, 1), (20, 5)]
_SETTING_NAMES = [f"{ways}-way {shots}-shot" for ways, shots in _SETTINGS]
_PLAIN = {"model.pooling": "plain", "model.attention": False}
_NETWORKS: dict[str, Settings] = {
    "rcn": {},
    "relation_net": {**_PLAIN, "loss.compare": "squared"},
    "m1": _PLAIN,
    "m1_m2": {"model.attention": False},
    "prototypical": {**_PLAIN, "method": "prototype"},
}
_RCN_PUBLISHED = (0.9984, 0.9982, 0.9805, 0.9929)


def _omniglot(network: str, ways: int, shots: int, transductive: bool) -> list[Run]:
    setting = f"{ways}way_{shots}shot"
    overrides = {**_NETWORKS[network], "transductive": transductive, "eval.episodes": 10_000}
    name = f"{network}_{setting}" + ("_transductive" if transductive else "")
    return [Run(name, f"rcn_omniglot_{setting}", overrides | {"train.validate_every": 5000})]


def _each_against_the_last(labels: Sequence[str]) -> dict[str, str]:
    return dict(zip(labels[1:], labels, strict=False))


def _rcn_tables(transductive: bool) -> dict[str, Table]:
    def row(network: str, published: Sequence[float]) -> list[Cell]:
        pairs = zip(_SETTINGS, published, strict=True)
        return [Cell(_omniglot(network, *setting, transductive), published=figure) for setting, figure in pairs]

    def shifted(network: str, published: Sequence[float]) -> list[Cell]:
        runs, pairs = _omniglot(network, 5, 1, transductive), zip(directions, published, strict=True)
        return [Cell(runs), *(Cell(runs, published=figure, direction=direction) for direction, figure in pairs)]

    directions = ["left", "right", "up", "down"]
    methods = {
        "Prototypical network": row("prototypical", (0.988, 0.997, 0.96, 0.989)),
        "Relation Net": row("relation_net", (0.996, 0.998, 0.976, 0.991)),
        "RCN": row("rcn", _RCN_PUBLISHED),
    }
    ablation = {
        "Baseline": row("relation_net", (0.9963, 0.997, 0.9707, 0.9913)),
        "+M1 (Huber loss)": row("m1", (0.9972, 0.9974, 0.9747, 0.9921)),
        "+M2 (anti-aliasing)": row("m1_m2", (0.9976, 0.9976, 0.9799, 0.9924)),
        "+M3 (attention)": row("rcn", _RCN_PUBLISHED),
    }
    shifts = {
        "Relation Net": shifted("relation_net", (0.9953, 0.9959, 0.996, 0.9943)),
        "RCN": shifted("rcn", (0.9971, 0.9974, 0.9976, 0.9979)),
    }
    return {
        name: Table(title, columns, rows, controls=_each_against_the_last(list(rows)))
        for name, title, columns, rows in [
            ("omniglot-methods", "RCN's Table 1: methods", _SETTING_NAMES, methods),
            ("omniglot-ablation", "RCN's Table 2: ablation", _SETTING_NAMES, ablation),
            ("omniglot-shifts", "RCN's Table 3: 5-way 1-shot, queries moved a pixel", ["still", *directions], shifts),
        ]
    }


def _leak_table() -> Table:
    runs = _omniglot("rcn", 5, 1, transductive=True)
    cells = [
        Cell(runs, published=_RCN_PUBLISHED[0]),
        Cell(runs, test={"eval.one_class": True}),
        Cell(runs, test={"transductive": False}),
    ]
    columns = ["One query for each class", "Five queries of one class", "Each query alone (inductive)"]
    return Table("The published protocol, 5-way 1-shot", columns, {"RCN": cells})


def _our_omniglot_tables() -> dict[str, Table]:
    def row(run: Run) -> list[Cell]:
        return [Cell([run], test={"episode.ways": ways, "episode.shots": shots}) for ways, shots in _SETTINGS]

    presets = ("fast_omniglot", "best_omniglot")
    rows = {preset: row(Run(preset, preset)) for preset in presets}
    rows["fast_omniglot, vinyals split"] = row(Run("fast_omniglot_vinyals", presets[0], {"data.split": "vinyals"}))
    lake = {"lake_omniglot": [Cell([Run("lake_omniglot", "lake_omniglot")])]}
    return {
        "omniglot-ours": Table("This library's recipes on Omniglot", _SETTING_NAMES, rows),
        "omniglot-lake": Table("Lake's 20 within-alphabet runs", ["20-way 1-shot"], lake),
    }


def _both_papers_table() -> Table:
    small = {"episode.ways": 5, "episode.queries": 5, "train.validate_every": 300, "eval.episodes": 10_000}
    terms: dict[str, tuple[str, Settings]] = {
        "No triplet term": ("none", {"triplet.weight": 0}),
        "Fixed margin 1": ("fixed", {"triplet.margin": 1}),
        "Adaptive margin": ("adaptive", {}),
    }
    rows = {
        label: [Cell([Run(f"both_papers_{name}", "adaptive_rcn_omniglot", {**small, **overrides})])]
        for label, (name, overrides) in terms.items()
    }
    return Table("RCN with a triplet term", ["5-way 1-shot"], rows, 3, _each_against_the_last(list(rows)))


def _cifar_table() -> Table:
    methods: dict[str, Run] = {
        "Prototypical network": Run("prototype_cifar_fs", "prototype_cifar_fs"),
        "Matching Networks": Run("matching_cifar_fs", "matching_cifar_fs"),
        "R2D2": Run("r2d2_cifar_fs", "r2d2_cifar_fs"),
        "Relation Net": Run("relation_net_cifar_fs", "rcn_cifar_fs", _NETWORKS["relation_net"]),
        "RCN": Run("rcn_cifar_fs", "rcn_cifar_fs"),
    }
    # As Lee et al. 2019 tabulate them. R2D2's are from a far wider network.
    published = {"Prototypical network": (0.555, 0.72), "R2D2": (0.653, 0.794), "Relation Net": (0.55, 0.693)}
    rows = {}
    for label, run in methods.items():
        one, five = published.get(label, (None, None))
        rows[label] = [Cell([run], published=one), Cell([run], published=five, test={"episode.shots": 5})]
    return Table("The standard methods on CIFAR-FS", _SETTING_NAMES[:2], rows)


def _fashion_table() -> Table:
    neither = {"triplet.penalty": False, "triplet.reward": False}
    losses: dict[str, tuple[str, Settings, Sequence[float | None]]] = {
        "Fixed margin 0.2": ("margin_0.2", {"triplet.margin": 0.2}, (0.997, 0.777)),
        "Fixed margin 1": ("margin_1", {"triplet.margin": 1}, (None, None)),
        "Adaptive without KL": ("adaptive_no_kl", {**neither, "triplet.kl": False}, (None, None)),
        "Adaptive": ("adaptive", neither, (None, None)),
        "Adaptive with penalty and reward": ("adaptive_full", {}, (0.998, 0.873)),
    }
    rows, controls = {}, {}
    for amount, images_per_class in (("all", None), ("500", 50)):
        for loss, (name, overrides, (auc, recall)) in losses.items():
            settings = {**overrides, "data.images_per_class": images_per_class}
            runs = [Run(f"fashion_{name}_{amount}", "adaptive_triplet_fashion_mnist", settings)]
            cells = [Cell(runs, "auc", auc), Cell(runs, "recall_at_1e-3"), Cell(runs, "recall_at_1e-2", recall)]
            rows[f"{loss}, {amount} images"] = [*cells, Cell(runs, "map_at_r")]
            if name != "margin_1":
                controls[f"{loss}, {amount} images"] = f"Fixed margin 1, {amount} images"
    columns = ["AUC", "Recall at 1e-3", "Recall at 1e-2", "MAP@R"]
    return Table("The triplet paper's Table I: Fashion-MNIST", columns, rows, seeds=3, controls=controls)


def _coseg_tables() -> dict[str, Table]:
    def row(runs: list[Run], jaccard: float | None = None, precision: float | None = None) -> list[Cell]:
        others = [Cell(runs, "pixel_accuracy"), Cell(runs, "decision_accuracy")]
        return [Cell(runs, "jaccard", jaccard), Cell(runs, "precision", precision), *others]

    columns = ["Jaccard", "Precision", "Pixel accuracy", "Decision"]
    standard = [Run("coseg_icoseg_standard_triplet", "coseg_icoseg_standard_triplet")]
    adaptive = [Run("coseg_icoseg", "coseg_icoseg_adaptive_triplet")]
    rows = {"Standard triplet loss": row(standard, 0.61, 0.6906), "Adaptive loss": row(adaptive, 0.67, 0.733)}
    folds = [Run(f"coseg_fold{fold}", "coseg_icoseg", {"data.fold": fold, "train.steps": 300}) for fold in range(FOLDS)]
    return {
        "icoseg": Table("The triplet paper's Table II: iCoseg", columns, rows, 3, _each_against_the_last(list(rows))),
        "icoseg-folds": Table(
            "All 38 iCoseg groups, cross-validated on subjects", columns, {"Adaptive loss": row(folds)}
        ),
    }


def all_tables(transductive: bool = False) -> dict[str, Table]:
    """`transductive` puts RCN's three tables under the published protocol."""
    omniglot = _rcn_tables(transductive) | {"omniglot-leak": _leak_table()} | _our_omniglot_tables()
    others = {"both-papers": _both_papers_table(), "cifar-fs": _cifar_table(), "fashion-mnist": _fashion_table()}
    return omniglot | others | _coseg_tables()
