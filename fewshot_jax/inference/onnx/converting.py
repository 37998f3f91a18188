"""From a classifier's JAX functions to a checked ONNX model, by jax2onnx."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx_ir as ir
from jax2onnx import to_onnx
from jaxtyping import Array, UInt8
from onnx_ir.passes.common import RemoveUnusedNodesPass

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.images import read_pixels
from fewshot_jax.errors import UserError
from fewshot_jax.inference.onnx.preparing import prepare
from fewshot_jax.onnx import MOST_BYTES
from fewshot_jax.onnx.simplifying import simplified

_OPSET, _IR_VERSION = 20, 9  # ONNX Runtime has read these since its release 1.17.
_OUTPUTS = {"index": ir.DataType.INT32, "score": ir.DataType.FLOAT, "known": ir.DataType.BOOL}
_SCORE_TOLERANCE = 0.02


def convert(
    embed: Callable[[Any], Any], decide: Callable[[Any], Any], data: DataConfig, metadata: dict[str, str], int8: bool
) -> bytes:
    """The file's content. Only the encoder's weights become `int8`: a head's are few, and sensitive."""

    import onnxruntime  # After `fewshot_jax.onnx`, which turns its telemetry off.

    def classify(picture: Array) -> list[Array]:
        features = simplified(embed, int8)(simplified(lambda picture: prepare(picture, data))(picture)[None])
        decision = simplified(decide)(features)
        return [getattr(decision, name)[0].astype(kind.numpy()) for name, kind in _OUTPUTS.items()]

    picture = jax.ShapeDtypeStruct(jax.export.symbolic_shape("height, width, 3"), jnp.uint8)
    # Traced first, since the converter patches JAX and Flax, and `jit` would remember what it saw meanwhile.
    traced = jax.make_jaxpr(classify)(picture)
    if sum(np.asarray(each).nbytes for each in traced.consts) > MOST_BYTES:
        raise UserError("An ONNX file holds at most 2 GB. Give --int8, which takes less, or use a smaller model.")
    try:
        model = to_onnx(jax.extend.core.jaxpr_as_fun(traced), [picture], opset=_OPSET, return_mode="ir")
        content = ir.to_proto(_for_each_picture(model, metadata)).SerializeToString()
        score = onnxruntime.InferenceSession(content).run(["score"], {"pixels": _test_card()[None]})[0]
    except Exception as error:  # Neither library has a class of its own for what it cannot do.
        raise _unsupported(str(error).strip().partition("\n")[0]) from error
    expected = decide(embed(read_pixels(_test_card(), data)[None])).score
    if not abs(score - expected) <= (1 if int8 else _SCORE_TOLERANCE):
        raise _unsupported(f"the converted model scores a test picture {score[0]:.3f}, not {expected[0]:.3f}")
    return content


def _for_each_picture(model: ir.Model, metadata: dict[str, str]) -> ir.Model:
    """A loop over the batch. Memory then does not grow with it, and an encoder sees only fixed shapes."""
    RemoveUnusedNodesPass()(model)
    body = model.graph
    pixels = ir.val("pixels", ir.DataType.UINT8, ["batch", "height", "width", 3])
    outputs = [ir.val(name, kind, ["batch"]) for name, kind in _OUTPUTS.items()]
    # ONNX Runtime would warn of each unused constant whenever it opened the file.
    used = {value for node in body.all_nodes() for value in node.inputs}.union(body.outputs)
    weights = [value for value in body.initializers.values() if value in used]
    body.initializers.clear()
    loop = ir.node("Scan", [pixels], {"body": body, "num_scan_inputs": 1}, outputs=outputs)
    graph = ir.Graph(
        [pixels], outputs, nodes=[loop], initializers=weights, opset_imports=body.opset_imports, name="classifier"
    )
    return ir.Model(graph, ir_version=_IR_VERSION, producer_name="fewshot_jax", metadata_props=metadata)


def _test_card() -> UInt8[np.ndarray, "height width 3"]:
    card = np.full((48, 64, 3), 255, np.uint8)
    card[8:40, 20:24], card[30:34, 10:50] = (120, 0, 0), (0, 40, 90)
    return card


def _unsupported(reason: str) -> UserError:
    return UserError(
        f"This model cannot be written as ONNX: {reason.rstrip('.')}. "
        "A file with another suffix gets a JAX program, which can hold any model."
    )
