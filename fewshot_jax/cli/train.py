"""Train a model. The same command resumes a run that was stopped."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from fewshot_jax import command
from fewshot_jax.cli import plugins
from fewshot_jax.errors import UserError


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
    hosts.add_argument("--processes", type=int, help="how many processes there are")
    hosts.add_argument("--process-id", type=int, help="this one's number, from 0")
    return command.run(parser, _train, argv)


def _train(arguments: argparse.Namespace) -> None:
    from fewshot_jax.config import load_config, parse_overrides

    first_host = _join_hosts(arguments.coordinator, arguments.processes, arguments.process_id)
    plugins.load(arguments.plugin)  # After the hosts have joined, since it may start JAX.
    config = load_config(arguments.config, parse_overrides(arguments.overrides))

    from fewshot_jax.training import run_folder, train

    workdir = arguments.workdir or Path("runs", Path(arguments.config).stem)
    result = train(config, workdir)
    if first_host:
        print(result)
        print(f"Plots are in {workdir / run_folder.PLOTS}")


def _join_hosts(coordinator: str | None, processes: int | None, process_id: int | None) -> bool:
    """Returns whether this is the first process."""
    import jax

    flags = (coordinator, processes, process_id)
    if any(flag is not None for flag in flags):
        if coordinator is None or processes is None or process_id is None or not 0 <= process_id < processes:
            raise UserError("Several hosts need all of --coordinator, --processes and a --process-id below that.")
        jax.distributed.initialize(coordinator, processes, process_id, cluster_detection_method="deactivate")
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 or _on_tpu_machine():
        jax.distributed.initialize()
    return jax.process_index() == 0


def _on_tpu_machine() -> bool:
    """Asking JAX for its devices would start them, after which hosts can no longer be joined."""
    if hosts := os.environ.get("TPU_WORKER_HOSTNAMES"):
        return "," in hosts
    # Importing JAX sets the first where it finds TPU chips. The second marks a host with no pod to detect.
    return "TPU_ML_PLATFORM" in os.environ and "TPU_SKIP_MDS_QUERY" not in os.environ
