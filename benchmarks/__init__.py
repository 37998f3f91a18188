"""Speed and memory, beside PyTorch. Run each as `python -m benchmarks.NAME` from the project's folder."""

import fewshot_jax.onnx  # noqa: F401  It turns ONNX Runtime's telemetry off, for the peer too.
