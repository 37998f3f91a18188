import os
import shutil
import tempfile
from pathlib import Path

# Set before JAX starts. All test processes share one scratch cache, and none touches the user's.
_OWNS_CACHE = "FEWSHOT_JAX_TEST_CACHE" not in os.environ
if _OWNS_CACHE:
    os.environ["FEWSHOT_JAX_TEST_CACHE"] = tempfile.mkdtemp(prefix="fewshot-jax-tests-")
os.environ["FEWSHOT_JAX_CACHE"] = os.environ["FEWSHOT_JAX_TEST_CACHE"]
os.environ["JAX_PLATFORMS"] = os.environ.get("FEWSHOT_JAX_TEST_PLATFORMS", "cpu")  # Or cuda,cpu.
# Most of the tests' time goes into compiling tiny programs, and this halves it. XLA_FLAGS= compiles as for users.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime themselves.

import hypothesis  # noqa: E402
import jax  # noqa: E402
import pytest  # noqa: E402

from fewshot_jax.command import prepare_process  # noqa: E402
from fewshot_jax.training import train  # noqa: E402
from tests import helpers  # noqa: E402

prepare_process()
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile("quick", derandomize=True, max_examples=15, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


def pytest_unconfigure():
    if _OWNS_CACHE:
        shutil.rmtree(os.environ["FEWSHOT_JAX_TEST_CACHE"], ignore_errors=True)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A folder of 20 classes, with 6 to 8 images each."""
    return helpers.write_classes(tmp_path_factory.mktemp("shapes"), [6 + index % 3 for index in range(20)])


@pytest.fixture(scope="session")
def many_new_classes(tmp_path_factory):
    """Settings for `evaluate`. A score on the four test classes of `shapes` rests on which two look alike."""
    folder = helpers.write_classes(tmp_path_factory.mktemp("new"), [7] * 40, first_label=100)
    return {"data.source": str(folder), "eval.split": "all", "eval.episodes": 200}


@pytest.fixture(scope="session")
def tiny_run(shapes, tmp_path_factory):
    """A finished run of a small compare network on `shapes`. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("run")
    train(helpers.tiny_config(shapes), folder)
    return folder


@pytest.fixture(scope="session")
def tiny_dinov2(tmp_path_factory):
    return helpers.write_tiny_dinov2(tmp_path_factory.mktemp("dinov2"))


@pytest.fixture
def real_data():
    """Gives the path of a file under $FEWSHOT_JAX_DATA, or skips the test."""

    def find(name):
        path = Path(os.environ.get("FEWSHOT_JAX_DATA", "no-data"), name)
        if not path.exists():
            pytest.skip(f"needs {name} under $FEWSHOT_JAX_DATA")
        return path

    return find
