"""Train a model. The same command resumes a run that was stopped."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from fewshot_jax import command
from fewshot_jax.cli import plugins
from fewshot_jax.errors import printable


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.new_parser("train", __doc__)
    parser.add_argument("--config", required=True, help="a YAML file, or a preset from 'fewshot-jax list'")
    parser.add_argument(
        "--workdir", type=command.user_path, help="the run's folder (default: runs/ and the config's name)"
    )
    plugins.add_option(parser)
    command.add_overrides(parser, "train.steps=3000")
    hosts = parser.add_argument_group("several hosts", "TPU pods and Slurm jobs are detected and need none of these.")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    hosts.add_argument("--processes", type=int, help="how many processes there are; 1 runs alone, even under Slurm")
    hosts.add_argument("--process-id", type=int, help="this one's number, from 0")
    return command.run(parser, _train, argv)


def _train(arguments: argparse.Namespace) -> None:
    from fewshot_jax.training.signals import stop_requests

    # From the very start, since a host that died of a signal could not tell the others.
    with stop_requests():
        import jax

        from fewshot_jax.config import load_config, parse_overrides
        from fewshot_jax.training import hosts, run_folder, train

        hosts.join(arguments.coordinator, arguments.processes, arguments.process_id)
        with hosts.together():
            plugins.load(arguments.plugin)  # After the hosts have joined, since it may start JAX.
            config = load_config(arguments.config, parse_overrides(arguments.overrides))
        workdir = arguments.workdir or Path("runs", Path(arguments.config).stem)
        result = train(config, workdir)
    if jax.process_index() == 0:
        print(*map(printable, str(result).split("\n")), sep="\n")
        print(f"Plots are in {printable(workdir / run_folder.PLOTS)}")
