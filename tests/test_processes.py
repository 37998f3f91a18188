"""Real processes: kills, several devices, several hosts, and the accelerators' path."""

import random
import shutil
import socket
import subprocess
import sys
import time

import chex
import jax
import numpy as np
import pytest

from fewshot_jax.__main__ import COMMANDS
from fewshot_jax.config import load_config
from fewshot_jax.objectives.base import build_objective
from fewshot_jax.training import devices, step, train
from tests.helpers import config_file, finish, first_state, read_log, start, tiny_config, weights, write_classes

# Six episodes do not divide among four devices, and the margin's memory has to be shared too.
SHARDED = {
    "train.episodes_per_step": 6,
    "train.steps": 8,
    "train.log_every": 1,
    "train.learning_rate": 1e-3,
    "triplet.weight": 0.1,
}


def losses(run):
    return [[line["loss"], line["kl"]] for line in read_log(run)]


@pytest.fixture(scope="module")
def one_device(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    train(tiny_config(shapes, SHARDED), folder)
    return folder


def test_help_and_list_do_not_import_jax():
    code = """
import contextlib, sys, fewshot_jax.__main__ as commands
for name in commands.COMMANDS:
    with contextlib.suppress(SystemExit):
        commands.main([name, "--help"])
commands.main(["list"])
print("jax" in sys.modules)
"""
    out = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert out.count("usage:") == len(COMMANDS) and out.endswith("False\n")


def test_no_command_imports_another_framework_that_happens_to_be_installed(tmp_path):
    for name in ("torch", "tensorflow"):
        (tmp_path / f"{name}.py").write_text(f"raise SystemExit('{name} was imported')")
    code = """
import importlib, pkgutil, fewshot_jax
for module in pkgutil.walk_packages(fewshot_jax.__path__, "fewshot_jax."):
    if ".inference.onnx." not in module.name:  # Those need the [onnx] extra.
        importlib.import_module(module.name)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_run_killed_at_any_moment_resumes_to_the_same_weights(shapes, tmp_path):
    config = tiny_config(shapes, {"train.checkpoint_every": 1, "train.steps": 120})
    train(config, tmp_path / "whole")
    run, rng, kills_in_a_save = tmp_path / "killed", random.Random(0), 0
    arguments = "--config", config_file(tmp_path, config), "--workdir", run

    def saves():
        return {each.name for each in run.glob("checkpoints/*")}

    moments = [lambda before: (run / "run.json").exists()]
    moments += [lambda before: any("tmp" in name for name in saves() - before)] * 3
    moments += [lambda before: len(saves() - before) > 2] * 3
    for index, has_come in enumerate(moments):
        before, process = saves(), start("train", *arguments)
        while not has_come(before):
            assert process.poll() is None, process.communicate()[1]
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.2) * (index > 3))
        process.kill()
        finish(process, -9)
        kills_in_a_save += any("tmp" in name for name in saves())
    assert kills_in_a_save
    finish(start("train", *arguments))
    chex.assert_trees_all_equal(weights(run), weights(tmp_path / "whole"))
    assert [line["step"] for line in read_log(run)] == [line["step"] for line in read_log(tmp_path / "whole")]


@pytest.mark.slow
def test_four_devices_give_the_same_losses_and_their_checkpoint_resumes_on_two(one_device, shapes, tmp_path):
    arguments = "--config", config_file(tmp_path, tiny_config(shapes, SHARDED)), "--workdir", tmp_path / "run"
    assert "on 3 of 4 cpu devices" in finish(start("train", *arguments, "train.steps=4", devices=4))[1]
    assert "Resuming from step 4" in finish(start("train", *arguments, devices=2))[1]
    np.testing.assert_allclose(losses(tmp_path / "run"), losses(one_device), rtol=1e-3)


def host_starter(tmp_path, config):
    """Gives a function that starts one of two hosts. `code` is run in it as a plugin, once they have joined."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = "--config", config_file(tmp_path, config), "--coordinator", address, "--processes", 2

    def start_host(number, *words, code=""):
        (plugin := tmp_path / f"plugin{number}.py").write_text(code)
        own = "--process-id", number, "--workdir", tmp_path / f"host{number}", "--plugin", plugin
        return start("train", *shared, *own, *words, devices=2, JAX_COORDINATOR_BIND_ADDRESS=address)

    return start_host


# XLA gives a group of CPU devices 30 seconds for its first operation.
LATE_TO_THE_FIRST_STEP = """
import time
from fewshot_jax.training.loop import Loop
run = Loop.run
Loop.run = lambda *arguments: (time.sleep(35), run(*arguments))[1]
"""


@pytest.mark.slow
def test_two_processes_give_the_same_losses_though_one_is_slow_and_only_the_first_writes(one_device, shapes, tmp_path):
    train(tiny_config(shapes, SHARDED | {"train.steps": 2}), tmp_path / "host0")
    host, elsewhere = host_starter(tmp_path, tiny_config(shapes, SHARDED)), shutil.copytree(shapes, tmp_path / "copy")
    (out, err), (other_out, _) = map(
        finish, [host(0), host(1, f"data.source={elsewhere}", code=LATE_TO_THE_FIRST_STEP)]
    )
    assert "on 4 of 4 cpu devices" in err and "accuracy" in out and "accuracy" not in other_out
    assert not (tmp_path / "host1").exists()
    np.testing.assert_allclose(losses(tmp_path / "host0"), losses(one_device), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("difference", ["seed: 0 and 1", "their images"])
def test_hosts_that_differ_are_refused(shapes, tmp_path, difference):
    other = write_classes(shutil.copytree(shapes, tmp_path / "copy"), [1], first_variant=50)
    host = host_starter(tmp_path, tiny_config(shapes))
    for each in [host(0), host(1, "seed=1" if "seed" in difference else f"data.source={other}")]:
        assert f"Processes 0 and 1 differ in {difference}" in finish(each, 2)[1]
    assert not (tmp_path / "host0").exists()


@pytest.mark.slow
@pytest.mark.parametrize("signalled", [0, 1])
def test_a_signal_during_start_up_stops_both_hosts_at_once(shapes, tmp_path, signalled):
    host = host_starter(tmp_path, tiny_config(shapes))
    busy = f"import pathlib, time\npathlib.Path({str(tmp_path / 'busy')!r}).touch()\nwhile True: time.sleep(0.1)"
    both = [host(0), host(1, code=busy)]
    while not (tmp_path / "busy").exists():
        assert both[1].poll() is None, both[1].communicate()[1]
        time.sleep(0.1)
    both[signalled].terminate()
    assert all(finish(each, 143)[1].splitlines()[-1].startswith("Stopped") for each in both)


@pytest.mark.slow
def test_a_signal_stops_a_host_that_waits_for_one_that_never_comes(shapes, tmp_path):
    alone = host_starter(tmp_path, tiny_config(shapes))(0)
    assert any(line.startswith("Waiting for the other") for line in alone.stderr)
    alone.terminate()
    finish(alone, 143)


@pytest.mark.slow
def test_sigterm_on_one_host_stops_both_with_a_checkpoint(shapes, tmp_path):
    first, second = map(host_starter(tmp_path, tiny_config(shapes, SHARDED | {"train.steps": 10**6})), (0, 1))
    while not (tmp_path / "host0" / "model.safetensors").exists():
        assert first.poll() is None, first.communicate()[1]
        time.sleep(0.1)
    second.terminate()
    assert all("Stopped and saved" in finish(each, 143)[1] for each in (first, second))


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "used"), [("rcn_omniglot_5way_1shot", 1), ("rcn_omniglot_many_episodes", 8)])
def test_presets_run_on_eight_devices(shapes, tmp_path, preset, used):
    small = f"data.source={shapes}", "episode.ways=3", "episode.queries=1", "model.width=8", "train.steps=2"
    _, err = finish(start("train", "--config", preset, "--workdir", tmp_path, *small, "eval.episodes=4", devices=8))
    assert f"on {used} of 8 cpu devices" in err


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.05)])
def test_the_accelerator_path_agrees_with_the_cpu_path(one_device, shapes, tmp_path, precision, tolerance):
    train(tiny_config(shapes, SHARDED | {"train.path": "accelerator", "train.precision": precision}), tmp_path)
    actual, expected = (np.array(losses(each))[:, 0] for each in (tmp_path, one_device))
    np.testing.assert_allclose(actual, expected, rtol=tolerance)
    assert precision == "float32" or not np.allclose(actual, expected, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "precision"), [("cuda", "float32"), ("tpu", "bfloat16")])
@pytest.mark.parametrize("preset", ["rcn_omniglot_many_episodes", "fast_omniglot", "adaptive_triplet_fashion_mnist"])
def test_the_accelerator_path_lowers_with_donated_state_and_no_cpu_forms(preset, platform, precision):
    config = load_config(preset, {"train.path": "accelerator", "train.precision": precision})
    shape, images = config.training_episode, np.zeros((100, 28, 28, 1), np.uint8)
    rows = np.zeros((10, config.train.episodes_per_step, shape.ways, shape.images_per_class), np.int32)
    advance = step.build_advance(config, build_objective(config), devices.episode_mesh(1))
    exported = jax.export.export(advance, platforms=[platform])(
        first_state(config, images), step.Batch(images, rows, rows[..., 0]), np.int32(10)
    )
    program = exported.mlir_module()
    assert "stablehlo.convolution" in program and ("bf16" in program) == (precision == "bfloat16")
    assert "optimization_barrier" not in program  # The CPU's forms have these, and only float32 would use them.
    assert "jax.buffer_donor" in program or "tf.aliasing_output" in program
