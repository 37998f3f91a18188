"""A fitted classifier as a file that runs without this library: ONNX, or a StableHLO program for JAX."""

import importlib.util
import json
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array

from fewshot_jax.data.images import pixel_format
from fewshot_jax.errors import UserError
from fewshot_jax.inference.labels import to_json
from fewshot_jax.layers import plain_forms
from fewshot_jax.storage.migrations import FORMAT_VERSION
from fewshot_jax.storage.outputs import Kind, check_outputs, write_output

if TYPE_CHECKING:
    from fewshot_jax.inference.learner import Learner

# These need the image's file, which an array of pixels no longer has.
_STEPS_OUTSIDE = (
    "Decode the file to 8-bit RGB.",
    "Turn the picture upright by its EXIF tag.",
    "Convert it to sRGB, if it has another colour profile.",
    "Lay it on white if it has transparent parts, or on black if it is a drawing in light ink.",
    "Scale it to 0..255, if it has more than 8 bits a channel.",
)


def export_files(path: Path, int8: bool = False) -> list[tuple[Path, Kind]]:
    """The files that an export to `path` writes, with their kinds. It refuses an export that cannot be made."""
    if path.suffix.lower() != ".onnx":
        if int8:
            raise UserError(f"Only an ONNX file can have int8 weights, and {path} does not end in .onnx.")
        return [(path, "export"), (path.with_name(f"{path.name}.json"), "description")]
    if not importlib.util.find_spec("jax2onnx"):
        raise UserError("Writing ONNX needs jax2onnx. Install fewshot_jax with its onnx extra: pip install '.[onnx]'")
    return [(path, "onnx")]


def export_classifier(classifier: "Learner", path: Path, int8: bool = False, overwrite: bool = False) -> None:
    """The work of `FewShotClassifier.export`."""
    files = export_files(path, int8)
    check_outputs(files, overwrite)
    labels = to_json(classifier.classes_.tolist())
    with plain_forms():
        contents = _onnx(classifier, labels, int8) if files[0][1] == "onnx" else _jax_program(classifier, labels)
    for (file, kind), content in zip(files, contents, strict=True):
        write_output(file, kind, content, overwrite)


def _onnx(classifier: "Learner", labels: str, int8: bool) -> list[bytes]:
    from fewshot_jax.inference.onnx.converting import convert

    embedder = classifier.embedder_
    metadata = {
        "format": str(FORMAT_VERSION),
        "labels": labels,
        "steps_outside": json.dumps(_STEPS_OUTSIDE),
        "steps_inside": json.dumps(pixel_format(embedder.data)),
    }
    return [convert(embedder.features, classifier.decide, embedder.data, metadata, int8)]


def _jax_program(classifier: "Learner", labels: str) -> list[bytes]:
    data = classifier.embedder_.data

    def classify(image: Array) -> dict[str, Array]:
        decision = classifier.decide(classifier.embedder_.features(image[None]))
        return {name: getattr(decision, name)[0] for name in ("index", "score", "known", "probabilities")}

    shape = jax.export.symbolic_shape(f"batch, {data.size}, {data.size}, {data.channels}")
    # Through `vmap`, so that no encoder or head has to work with a batch size that is only a symbol.
    program = jax.export.export(jax.jit(jax.vmap(classify)), platforms=("cpu", "cuda", "tpu"))
    description = {"format": FORMAT_VERSION, "labels": json.loads(labels), **pixel_format(data)}
    return [bytes(program(jax.ShapeDtypeStruct(shape, jnp.uint8)).serialize()), json.dumps(description).encode()]
