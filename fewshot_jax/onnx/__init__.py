"""JAX functions as ONNX graphs. ONNX Runtime multiplies int8 on a CPU nearly twice as fast as XLA does."""

import os

# ONNX Runtime reports its use to Microsoft, unless it finds this when it is imported (see its Privacy.md).
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

MOST_BYTES = 2**31 - 2**24  # Protocol buffers end at 2 GB.
