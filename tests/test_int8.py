"""A tower in int8: its arithmetic, its graph for ONNX Runtime, and the machines that run it in other ways."""

import json
import os
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest

from fewshot_jax.data.images import NEUTRAL
from fewshot_jax.encoders import precision
from fewshot_jax.encoders.checkpoints import load_checkpoint
from fewshot_jax.encoders.frozen_pass import FrozenPass
from fewshot_jax.errors import UserError
from fewshot_jax.inference.embedder import Embedder
from fewshot_jax.inference.loading import load_model
from fewshot_jax.layers.kernels import int8_dense, to_int8
from fewshot_jax.onnx import runtime, translating
from fewshot_jax.segmentation.patches import PatchReader
from tests.checkpoints import write_tiny_clip
from tests.helpers import write_tiny_dinov2

SIZE = 56
PIXELS = np.random.default_rng(0).integers(0, 256, (3, SIZE, SIZE, 3), np.uint8)
PIXELS[:, :14] = NEUTRAL

needs_runtime = pytest.mark.skipif(not runtime.is_installed(), reason="needs ONNX Runtime")
on_a_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator multiplies in bfloat16")


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    """With a block between the first and the last, which are partly spared."""
    return str(write_tiny_dinov2(tmp_path_factory.mktemp("deep"), depth=3))


def error(actual, expected):
    return np.linalg.norm(np.float32(actual) - expected) / np.linalg.norm(np.float32(expected))


def translated(function, variables, given):
    return runtime.open_graph(translating.translate(function, variables, given))(given)


def dense(layer, rows):
    return int8_dense(rows, **layer)


def hard_layer(inputs):
    """Neighbouring large weights meet the largest levels, and there is a row and a column of zeros."""
    rng = np.random.default_rng(0)
    rows, kernel = rng.normal(size=(9, inputs)).astype("f"), rng.normal(size=(inputs, 20)).astype("f")
    rows[0], rows[1], rows[2], rows[3] = 0, 3, -abs(rows[2]), 1000 * rows[3].clip(0)
    kernel[:, 0], kernel[:, 1], kernel[:, 2] = 0, 2, -2
    layer = to_int8(kernel) | {"bias": rng.normal(size=20).astype("f")}
    assert (abs(layer["kernel"] * layer["steps"] - kernel) <= 0.501 * layer["steps"]).all()
    steps = (rows.max(1).clip(0) - rows.min(1).clip(None, 0)).clip(1e-9)[:, None] / np.float64(255)
    return layer, rows, np.rint(rows / steps) * steps @ (layer["kernel"] * layer["steps"]) + layer["bias"]


def assert_rows_close(actual, expected):
    assert (abs(actual - expected) < 1e-4 * abs(expected).max(1, keepdims=True)).all()


class TestDense(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_it_is_the_product_of_the_rounded_values(self):
        layer, rows, expected = hard_layer(63)
        assert_rows_close(self.variant(dense)(layer, rows), expected)


@needs_runtime
@pytest.mark.parametrize("inputs", [63, 384])
def test_onnx_runtime_gives_that_product_and_overflows_nowhere(inputs):
    layer, rows, expected = hard_layer(inputs)
    assert_rows_close(translated(dense, layer, rows)[0], expected)


@needs_runtime
@pytest.mark.parametrize(("activation", "share", "tuned_blocks"), [("quick_gelu", 0.5, 0), ("gelu_pytorch_tanh", 1, 1)])
def test_the_graph_of_joined_towers_gives_what_jax_does(dinov2, tmp_path, activation, share, tuned_blocks):
    checkpoints = load_checkpoint(dinov2), load_checkpoint(str(write_tiny_clip(tmp_path, activation=activation)))
    apply = FrozenPass(tuple(each.module for each in checkpoints), tuned_blocks, share)
    variables = {str(index): each.variables for index, each in enumerate(checkpoints)}
    with jax.default_matmul_precision("highest"):
        assert error(translated(apply, variables, PIXELS)[0], apply(variables, PIXELS)) < 1e-4


def test_what_cannot_be_translated_is_refused(monkeypatch):
    with pytest.raises(NotImplementedError, match="cumsum"):
        translating.translate(lambda _, given: given.cumsum(), {}, np.ones(3, "f"))
    monkeypatch.setattr(translating, "MOST_BYTES", 11)
    with pytest.raises(UserError, match="bfloat16"):
        translating.translate(lambda weights, given: weights * given, np.ones(3, "f"), np.ones(3, "f"))


@on_a_cpu
@pytest.mark.parametrize(
    ("has_runtime", "has_bfloat16", "products"),
    [pytest.param(True, True, "int8", marks=needs_runtime), (False, False, "int8"), (False, True, "bfloat16")],
)
def test_every_machine_is_near_the_widened_weights(dinov2, monkeypatch, has_runtime, has_bfloat16, products):
    monkeypatch.setattr(runtime, "is_installed", lambda: has_runtime)
    monkeypatch.setattr(precision, "multiplies_bfloat16", lambda: has_bfloat16)
    rounded, exact = (Embedder(load_model(dinov2), SIZE, precision=each) for each in ("int8", "float32"))
    assert products in {leaf.dtype.name for leaf in jax.tree.leaves(rounded.backbone.variables)}
    assert rounded.backbone.on_onnx_runtime == has_runtime
    exported = rounded.features(PIXELS).features
    assert 1e-4 < error(rounded.all(list(PIXELS), "").features, exported) < 0.02
    assert 1e-4 < error(exported, exact.all(list(PIXELS), "").features) < 0.02


@on_a_cpu
@needs_runtime
def test_a_graph_is_kept_and_mended_and_an_image_ignores_its_company(dinov2, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSHOT_JAX_CACHE", str(tmp_path))
    calls, translate = [], translating.translate
    monkeypatch.setattr(translating, "translate", lambda *arguments: calls.append(1) or translate(*arguments))

    def features(images, size=SIZE):
        for entry in tmp_path.glob("features/*/*"):
            entry.unlink()
        return Embedder(load_model(dinov2), size, precision="int8").all(list(images), "").features

    together = features(PIXELS)
    np.testing.assert_array_equal(features(PIXELS[:1]), together[:1])
    # At another place in the batch, only the last block's float32 sums may differ. int8 would differ far more.
    np.testing.assert_allclose(features(PIXELS[::-1]), together[::-1], atol=1e-5)
    assert len(calls) == 1
    (graph,) = tmp_path.glob("graphs/*/*")
    graph.write_bytes(graph.read_bytes()[:-1000] + bytes(1000))
    np.testing.assert_array_equal(features(PIXELS), together)
    assert error(features(PIXELS, 28), together) > 0.01 and len(calls) == 3


@on_a_cpu
@needs_runtime
def test_xla_steps_in_where_a_step_has_no_translation(dinov2, tmp_path, monkeypatch):
    expected = Embedder(load_model(dinov2), SIZE, precision="int8").all(list(PIXELS), "").features
    monkeypatch.setenv("FEWSHOT_JAX_CACHE", str(tmp_path))
    monkeypatch.delitem(translating._SAME, "add")
    with pytest.warns(UserWarning, match="The step add has no translation"):
        assert (
            error(Embedder(load_model(dinov2), SIZE, precision="int8").all(list(PIXELS), "").features, expected) < 0.02
        )


def test_the_segmenter_reads_nearly_the_same_patches(dinov2):
    rounded, exact = (PatchReader(dinov2, each, appearance=True) for each in ("int8", "float32"))
    assert 1e-4 < error(rounded.photo(PIXELS[0]), exact.photo(PIXELS[0])) < 0.03
    assert 1e-4 < error(rounded.close_up(PIXELS[0]), exact.close_up(PIXELS[0])) < 0.03


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"model_type": "dinov2_with_registers", "hidden_size": 384}, "int8"),
        ({"model_type": "siglip", "vision_config": {"image_size": 224}}, "int8"),
        ({"model_type": "siglip", "vision_config": {"hidden_size": 1152}}, "bfloat16"),
        ({"model_type": "dinov2", "hidden_size": 1536}, "bfloat16"),
        ({"model_type": "clip", "vision_config": {"hidden_size": 768}}, "bfloat16"),
    ],
)
def test_int8_is_the_default_only_for_towers_that_are_known_to_bear_it(tmp_path, config, expected):
    (tmp_path / "config.json").write_text(json.dumps(config))
    names = tmp_path, f"dinov2-small+{tmp_path}", "accurate", "dinov2-giant"
    assert [load_model(name).config.model.precision for name in names] == [expected, expected, "int8", "bfloat16"]


def test_telemetry_is_off_before_onnx_runtime_is_imported():
    code = "import os, sys, fewshot_jax.onnx.runtime; print(os.environ[sys.argv[1]], 'onnxruntime' in sys.modules)"
    name = "ORT_DISABLE_TELEMETRY"
    environment = {key: value for key, value in os.environ.items() if key != name}
    assert subprocess.check_output([sys.executable, "-c", code, name], env=environment).split() == [b"1", b"False"]
