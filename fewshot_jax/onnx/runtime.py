"""Running a translated graph."""

import functools
import importlib.util
from collections.abc import Callable

import numpy as np

from fewshot_jax.threads import MOST_THREADS, usable_cores

INPUT = "input"


@functools.cache
def is_installed() -> bool:
    """`setup.cfg` asks for it only where it has a build."""
    return importlib.util.find_spec("onnxruntime") is not None


def open_graph(content: bytes) -> Callable[[np.ndarray], list[np.ndarray]]:
    """The graph as a function, which several threads may call at once."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Each of our threads brings a batch. Sharing one among cores is slower, so only spare cores help with it.
    options.intra_op_num_threads = 1 + max(usable_cores() - MOST_THREADS, 0)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # XLA needs those cores too.
    # The graph is lean as it is. Optimising it would save 2%, and double the time to open it.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return lambda given: session.run(None, {INPUT: given})
