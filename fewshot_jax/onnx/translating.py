"""A frozen tower's pass as a graph for ONNX Runtime, read off its JAX trace, so that the network is written once.

Exports go through jax2onnx, which takes any model. That needs many seconds, and patches JAX while it works.
"""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend import core
from onnx import helper, numpy_helper

from fewshot_jax.data.cache import digest
from fewshot_jax.errors import UserError
from fewshot_jax.onnx import MOST_BYTES
from fewshot_jax.onnx.runtime import INPUT
from fewshot_jax.onnx.simplifying import simplified

_OPSETS, _IR_VERSION = {"": 20, "com.microsoft": 1}, 9

Value = str | np.ndarray  # A node's output, by name, or what is known without the input.

# The steps that ONNX has as they are.
_SAME = {
    **{name: name.capitalize() for name in ("add", "sub", "mul", "div", "neg", "max", "min", "and")},
    **{name: name.capitalize() for name in ("pow", "sqrt", "exp", "round", "softmax", "gelu")},
    **{"eq": "Equal", "lt": "Less", "gt": "Greater", "logistic": "Sigmoid", "dot_general": "MatMul"},
}
_REDUCTIONS = {
    "reduce_sum": "ReduceSum",
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_and": "ReduceMin",
}
_KERNELS = ("softmax", "gelu", "tanh_gelu", "layer_norm", "int8_product", "add_product")  # In `layers.kernels`.


def translate(function: Callable[[Any, Any], Any], variables: Any, example: np.ndarray) -> bytes:
    """The model of `function(variables, input)`, for an input like `example`. Its outputs are the result's leaves."""
    traced = jax.make_jaxpr(simplified(function, whole=_KERNELS))(variables, example)
    program, graph = traced.jaxpr, _Graph()
    given: list[Any] = [*map(np.asarray, [*traced.consts, *jax.tree.leaves(variables)]), INPUT]
    values = dict(zip([*program.constvars, *program.invars], given, strict=True))

    def read(atom: Any) -> Value:
        return values[atom] if isinstance(atom, core.Var) else np.asarray(atom.val, atom.aval.dtype)

    for step in program.eqns:
        operands = [read(each) for each in step.invars]
        if any(isinstance(each, str) for each in operands):
            results = _nodes(graph, step, operands)
        else:
            with jax.ensure_compile_time_eval():
                bound = step.primitive.bind(*operands, **step.primitive.get_bind_params(step.params))
            results = [np.asarray(each) for each in jax.tree.leaves(bound)]
        values.update(zip(step.outvars, results if isinstance(results, list) else [results], strict=True))
    return graph.model(example, {graph.add("Identity", read(each)): each.aval for each in program.outvars})


class _Graph:
    def __init__(self) -> None:
        self._nodes: dict[Hashable, Any] = {}
        self._constants: dict[str, np.ndarray] = {}

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """A node's output, or a list of several. Any input that is not a name is a constant.

        Equal nodes are one, so the tokens are rounded once for the queries, keys and values.
        """
        names = [each if isinstance(each, str) else self._constant(np.asarray(each)) for each in inputs]
        results = [f"{operator}{len(self._nodes)}_{index}" for index in range(outputs)]
        new = helper.make_node(operator, names, results, **attributes)
        node = self._nodes.setdefault((operator, *names, *attributes.items()), new)
        return node.output[0] if outputs == 1 else list(node.output)

    def reshape(self, value: Value, shape: Any) -> Value:
        return self.add("Reshape", value, np.array(shape, np.int64)) if isinstance(value, str) else value.reshape(shape)

    def cast(self, value: Value, dtype: Any) -> Value:
        return self.add("Cast", value, to=_type(dtype))

    def model(self, example: np.ndarray, outputs: dict[str, Any]) -> bytes:
        """Without the nodes that no output needs, which ONNX Runtime would run."""
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes.values()):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        given, *results = (
            helper.make_tensor_value_info(name, _type(like.dtype), like.shape)
            for name, like in ({INPUT: example} | outputs).items()
        )
        if sum(each.nbytes for name, each in self._constants.items() if name in needed) > MOST_BYTES:
            raise UserError("This model takes over 2 GB even in int8, which is too much. Use the precision bfloat16.")
        constants = [numpy_helper.from_array(each, name) for name, each in self._constants.items() if name in needed]
        graph = helper.make_graph(nodes[::-1], "tower", [given], results, constants)
        opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()

    def _constant(self, value: np.ndarray) -> str:
        name = digest([value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()])
        self._constants[name] = value
        return name


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _nodes(graph: _Graph, step: Any, operands: list[Value]) -> Value | list[Value]:
    """One step of a trace that is `simplified`."""
    add, settings, first, result = graph.add, step.params, operands[0], step.outvars[0].aval
    match name := settings["name"] if step.primitive.name == "jit" else step.primitive.name:
        case _ if name in _SAME:
            return add(_SAME[name], *operands)
        case _ if name in _REDUCTIONS:
            return add(_REDUCTIONS[name], first, settings["axes"], keepdims=0)
        case "stop_gradient":
            return first
        case "square":
            return add("Mul", first, first)
        case "integer_pow":
            return add("Pow", first, settings["y"])
        case "rsqrt":
            return add("Reciprocal", add("Sqrt", first))
        case "select_n":
            return add("Where", first, operands[2], operands[1])
        case "convert_element_type":
            return graph.cast(first, result.dtype)
        case "reshape" | "squeeze":
            return graph.reshape(first, result.shape)
        case "broadcast_in_dim":
            sizes = dict(zip(settings["broadcast_dimensions"], step.invars[0].aval.shape, strict=True))
            shape = tuple(sizes.get(axis, 1) for axis in range(result.ndim))
            placed = graph.reshape(first, shape)
            return placed if shape == result.shape else add("Expand", placed, result.shape)
        case "transpose":
            return add("Transpose", first, perm=settings["permutation"])
        case "slice" if not settings["strides"]:
            return add("Slice", first, settings["start_indices"], settings["limit_indices"])
        case "split":
            return add("Split", first, settings["sizes"], axis=settings["axis"], outputs=len(step.outvars))
        case "stack":
            slabs = [add("Unsqueeze", each, [settings["axis"]]) for each in operands]
            return add("Concat", *slabs, axis=settings["axis"])
        case "concatenate":
            return add("Concat", *operands, axis=settings["dimension"])
        case "gather":  # Of whole rows, as indexing with an array gives.
            batch = len(settings["dimension_numbers"].operand_batching_dims)
            return add("GatherND", first, graph.cast(operands[1], np.int64), batch_dims=batch)
        case "top_k":
            largest, places = add("TopK", first, [settings["k"]], outputs=2)
            return [largest, graph.cast(places, np.int32)]
        case "tanh_gelu":
            return add("Gelu", first, approximate="tanh")
        case "layer_norm":
            return add("LayerNormalization", *operands[:3], epsilon=float(operands[3]))
        case "int8_product":
            rows, row_steps, zeros, kernel, steps = operands
            levels = add("QuantizeLinear", rows, row_steps, graph.cast(zeros, np.uint8), axis=0)
            factors = levels, kernel, np.float32(1), steps, np.uint8(128)
            return add("MatMulIntegerToFloat", *factors, domain="com.microsoft")
        case "add_product":
            return add("Gemm", operands[1], operands[2], first)
    raise NotImplementedError(f"The step {name} has no translation to ONNX.")
