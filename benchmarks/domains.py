"""The classifier on users' own domains: its accuracy, how far it can be trusted, and how well it checks itself.

Needs domains/, photos/ and omniglot/ under $FEWSHOT_JAX_DATA, and cleanlab for the table `misfiled`.
"""

import argparse

from benchmarks import common
from benchmarks.domain_accuracy import accuracy, names, omniglot, shortcuts, speed
from benchmarks.domain_study import Study
from benchmarks.domain_trust import calibration, estimate, known, labelling, misfiled
from fewshot_jax.command import prepare_process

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
    prepare_process()
    common.print_machine("scikit-learn")
    for name in arguments.tables:
        print(f"{name}\n")
        TABLES[name](Study(arguments.draws, arguments.exact))
        print()


if __name__ == "__main__":
    main()
