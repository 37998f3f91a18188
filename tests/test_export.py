"""The ONNX file against Pillow and against the classifier that it came from."""

import collections
import json
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageDraw

from fewshot_jax import FewShotClassifier
from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.images import read_pixels
from fewshot_jax.errors import UserError
from fewshot_jax.inference.onnx.preparing import prepare
from fewshot_jax.onnx.simplifying import simplified
from tests.helpers import pattern

STORED = Path(__file__).parent / "stored" / "format2"
Decision = collections.namedtuple("Decision", ["index", "score", "known"])
SHAPES = [(16, 16), (61, 23), (90, 700), (3, 200)]


def photo(label, variant, shape):
    planes = [pattern(label + 100 * channel, variant) for channel in range(3)]
    return np.asarray(Image.fromarray(np.stack(planes, -1)).resize(shape[::-1]))


def drawing(shape):
    """Blue ink near the edge of unevenly lit paper."""
    height, width = shape
    paper = Image.fromarray(np.linspace(170, 230, width).astype(np.uint8)[None].repeat(height, 0)).convert("RGB")
    points = [(0.02 * width, 0.1 * height), (0.4 * width, 0.3 * height), (0.1 * width, 0.6 * height)]
    ImageDraw.Draw(paper).line(points, (10, 20, 90), max(width // 40, 1))
    return np.asarray(paper)


@pytest.mark.parametrize(
    ("settings", "picture"),
    [
        ({"channels": 3, "pad": True}, photo(0, 0, (90, 701))),
        pytest.param({"channels": 1, "strokes": True}, drawing((13, 40)), marks=pytest.mark.slow),
        pytest.param({"channels": 1, "crop_to_ink": True}, drawing((300, 601)), marks=pytest.mark.slow),
    ],
    ids=["padded", "stretched", "ink"],
)
def test_a_picture_is_prepared_as_pillow_does(settings, picture):
    data = DataConfig(size=28, **settings)
    errors = np.abs(np.asarray(jax.jit(lambda each: prepare(each, data))(picture), int) - read_pixels(picture, data))
    assert errors.max() <= 2 and errors.mean() < 0.5


class Ordinary(nn.Module):
    """An encoder as a researcher would write it."""

    @nn.compact
    def __call__(self, pixels):
        maps = nn.Conv(32, (3, 3), strides=2)(pixels / 255)
        maps = nn.max_pool(nn.relu(nn.BatchNorm(use_running_average=True)(maps)), (3, 3), (2, 2), "SAME")
        maps = nn.Conv(32, (3, 3), feature_group_count=2, kernel_dilation=2)(nn.GroupNorm(4)(maps))
        tokens = nn.avg_pool(nn.gelu(maps), (2, 2), (2, 2)).reshape(len(maps), -1, 32)
        tokens = nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(tokens))
        return nn.Dense(64)(nn.Dropout(0.5, deterministic=True)(tokens.reshape(len(tokens), -1)))


@pytest.fixture(scope="module")
def embed():
    shapes = jax.eval_shape(Ordinary().init, jax.random.key(0), jnp.zeros((1, 16, 16, 3)))
    generator = np.random.default_rng(0)
    variables = jax.tree.map(lambda each: generator.normal(0, 0.2, each.shape).astype(np.float32), shapes)
    variables["batch_stats"] = jax.tree.map(np.abs, variables["batch_stats"])
    return lambda pixels: Ordinary().apply(variables, pixels)


def test_simplifying_keeps_a_function_and_int8_nearly_does(embed):
    pixels = photo(0, 0, (16, 16))[None]
    expected, plain, rounded = jax.jit(lambda x: (embed(x), simplified(embed)(x), simplified(embed, True)(x)))(pixels)
    np.testing.assert_allclose(plain, expected, atol=1e-4)
    assert 1e-4 < np.linalg.norm(rounded - expected) / np.linalg.norm(expected) < 0.03


@pytest.fixture
def open_onnx():
    pytest.importorskip("jax2onnx", reason="needs the [onnx] extra")
    import onnx
    import onnxruntime

    def open_onnx(file):
        onnx.checker.check_model(file, full_check=True)
        return onnxruntime.InferenceSession(file)

    return open_onnx


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "head"),
    [("omniglot", None), (STORED / "run", None), (STORED / "triplet_run", None), (None, None), (None, "ridge")],
)
def test_the_file_answers_as_its_classifier_does_at_any_size(model, head, tiny_dinov2, open_onnx, tmp_path, capfd):
    labels = ["猫", 7, 'a "b"']
    classifier = FewShotClassifier(model or tiny_dinov2, None if model else 56, head=head, precision="float32")
    classifier.fit([photo(index % 3, index, (32, 32)) for index in range(9)], labels * 3).export(tmp_path / "x.onnx")
    session = open_onnx(tmp_path / "x.onnx")
    assert "onnxruntime" not in capfd.readouterr().err
    assert [each.name for each in session.get_outputs()] == ["index", "score", "known"]
    metadata = session.get_modelmeta().custom_metadata_map
    assert "EXIF" in metadata["steps_outside"]
    for shape in SHAPES:
        batch = np.stack([photo(label, 50, shape) for label in range(4)])
        indices, scores, known = session.run(None, {"pixels": batch})
        expected = classifier.classify(batch)
        # Pillow rounds once more where it shrinks a picture a lot, and these toy models feel one grey level.
        np.testing.assert_allclose(scores, [each.score for each in expected], atol=0.05)
        assert [json.loads(metadata["labels"])[index] for index in indices] == [each.label for each in expected]
        assert known.tolist() == [each.known for each in expected]


@pytest.mark.slow
def test_int8_takes_less_room_and_is_served_without_jax(open_onnx, tmp_path):
    examples = np.stack([photo(label, 0, (32, 32)) for label in range(3)])
    classifier = FewShotClassifier("omniglot").fit(examples, ["a", "b", "c"])
    classifier.export(tmp_path / "x.onnx")
    size = (tmp_path / "x.onnx").stat().st_size
    classifier.export(tmp_path / "x.onnx", int8=True)
    assert (tmp_path / "x.onnx").stat().st_size < size / 2
    np.save(tmp_path / "pixels.npy", examples)
    program = """
import sys
sys.modules.update(dict.fromkeys(["fewshot_jax", "jax", "onnx"]))
import numpy, onnxruntime
print(onnxruntime.InferenceSession("x.onnx").run(["index"], {"pixels": numpy.load("pixels.npy")})[0].tolist())
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "[0, 1, 2]\n"


@pytest.mark.slow
def test_a_researchers_encoder_converts_or_is_refused_with_the_reason(embed, open_onnx):
    from fewshot_jax.inference.onnx.converting import convert

    def decide(features):
        return Decision(features.argmax(1), nn.softmax(features).max(1), features[:, 0] > 0)

    data, batch = DataConfig(size=16, channels=3), np.stack([photo(label, 0, (16, 16)) for label in range(3)])
    answers = open_onnx(convert(embed, decide, data, {}, int8=False)).run(None, {"pixels": batch})
    np.testing.assert_allclose(answers, decide(embed(batch)), atol=1e-4)

    def on_the_host(pixels):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct((1, 64), np.float32), embed(pixels))

    with pytest.raises(UserError, match=r"cannot be written as ONNX.*pure_callback"):
        convert(on_the_host, decide, data, {}, int8=False)
