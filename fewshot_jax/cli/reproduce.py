"""Rerun a table of the papers, and print it beside the published figures.

Finished runs are skipped and stopped ones resume. The tables:

  omniglot-methods   RCN, Relation Net and the prototypical network (RCN's Table 1)
  omniglot-ablation  the baseline, +M1, +M2, +M3 (Table 2)
  omniglot-shifts    queries moved by a pixel (Table 3)
  omniglot-leak      the published protocol, and what it hides
  omniglot-ours      fast_omniglot and best_omniglot
  omniglot-lake      the 20 within-alphabet runs
  both-papers        RCN with no triplet term, a fixed margin and the adaptive one
  cifar-fs           the standard methods and RCN, at one budget
  fashion-mnist      fixed and adaptive margins (the triplet paper's Table I)
  icoseg             CoSegNet with either loss (its Table II)
  icoseg-folds       all 38 groups, by cross-validation
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from fewshot_jax import command
from fewshot_jax.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.new_parser("reproduce", __doc__)
    add = parser.add_argument
    add("table", metavar="TABLE")
    add("--steps", type=command.positive, help="shorten every run to this, in folders of its own")
    add("--seeds", type=command.positive, help="how many seeds (default: the table's own number)")
    add("--only", default="", metavar="TEXT", help="train only the runs with this in their names, as in 20way_1shot")
    add("--transductive", action="store_true", help="run RCN's three tables under the published protocol")
    add("--workdir", type=command.user_path, default=Path("runs", "reproduce"), help="default: runs/reproduce")
    command.add_overwrite(parser)
    return command.run(parser, _reproduce, argv)


def _reproduce(arguments: argparse.Namespace) -> None:
    from fewshot_jax.config.spelling import suggestion
    from fewshot_jax.reproduction.markdown import to_markdown
    from fewshot_jax.reproduction.running import run_table
    from fewshot_jax.reproduction.tables import all_tables
    from fewshot_jax.storage.outputs import check_outputs, write_output

    tables, name = all_tables(arguments.transductive), arguments.table
    if name not in tables:
        raise UserError(f"There is no table {name}.{suggestion(name, tables)}")
    if arguments.transductive and tables[name] == all_tables()[name]:
        raise UserError(f"--transductive is for RCN's three tables, and not for {name}.")
    root = arguments.workdir / (f"steps-{arguments.steps}" if arguments.steps else "full")
    table, file = tables[name], root / (f"{name}-transductive.md" if arguments.transductive else f"{name}.md")
    check_outputs([(file, "table")], arguments.overwrite)
    text = to_markdown(table, run_table(table, root, arguments.seeds or table.seeds, arguments.steps, arguments.only))
    write_output(file, "table", text.encode(), arguments.overwrite)
    print(text, end="")
