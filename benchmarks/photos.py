"""From files to labels, beside ONNX Runtime in float32 and int8. Needs photos/ under $FEWSHOT_JAX_DATA."""

import os
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnxruntime
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic
from PIL import Image, ImageOps

from benchmarks import common
from fewshot_jax import FewShotClassifier
from fewshot_jax.command import prepare_process
from fewshot_jax.files import cache_folder

Labeller = Callable[[list[Path]], object]

SIZE, TURNS = 224, 7
EXACT = {"precision": "float32", "patch_share": 1}
OURS = {"Ours": {}, "All patches": {"patch_share": 1}, "Exact": EXACT}
MEAN, DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


def export_peers(folder: Path) -> list[Path]:
    """DINOv2-small from transformers, as it is and with its matrix products quantized."""
    exact, quantized = folder / "float32.onnx", folder / "int8.onnx"
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, torch.zeros(1, 3, SIZE, SIZE), exact, input_names=["x"], dynamo=False)
    quantize_dynamic(exact, quantized, op_types_to_quantize=["MatMul"], weight_type=QuantType.QInt8)
    return [exact, quantized]


def onnx_labeller(model: Path, examples: list[Path]) -> Labeller:
    """The peer at its best: a photo on each core, and a large JPEG file decoded at a fraction of its size."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)

    def embed_one(file: Path) -> np.ndarray:
        image = Image.open(file)
        image.draft("RGB", (SIZE, SIZE))
        pixels = np.float32(ImageOps.exif_transpose(image).convert("RGB").resize((SIZE, SIZE))) / 255
        summary = session.run(None, {"x": ((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None]})[1][0]
        return summary / np.linalg.norm(summary)

    def embed(files: list[Path]) -> np.ndarray:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.stack(list(pool.map(embed_one, files)))

    prototypes = embed(examples)
    return lambda files: (embed(files) @ prototypes.T).argmax(1)


def rates(labellers: list[Labeller], files: list[Path]) -> np.ndarray:
    """Images a second, as [labellers, turns]. The turns are short, so that a machine's slow spells fall on all."""

    def rate(label: Labeller) -> float:
        shutil.rmtree(cache_folder() / "features", ignore_errors=True)  # Or the later turns would only read it.
        start = time.perf_counter()
        label(files)
        return len(files) / (time.perf_counter() - start)

    for label in labellers:
        label(files[:1])
    return np.transpose([list(map(rate, labellers)) for _ in range(TURNS)])


def main() -> None:
    prepare_process()  # The allocator's settings serve both sides.
    common.print_machine("onnxruntime")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["FEWSHOT_JAX_CACHE"] = str(folder / "cache")
        shutil.unpack_archive(Path(os.environ["FEWSHOT_JAX_DATA"], "photos", "caltech50.zip"), folder)
        files = sorted(folder.glob("*/*.jpg"))
        examples, small = files[:200:25], files[1::19]
        large = [folder / f"{index}.jpg" for index in range(16)]
        noise = Image.effect_noise((4000, 3000), 40).convert("RGB")  # Grain, for a camera's file size.
        for source, target in zip(small, large, strict=False):
            Image.blend(Image.open(source).convert("RGB").resize(noise.size), noise, 0.1).save(target, quality=92)

        def fitted(**settings: Any) -> FewShotClassifier:
            return FewShotClassifier(**settings).fit(examples, range(len(examples)))

        ours = [fitted(**each) for each in OURS.values()]
        with mock.patch("fewshot_jax.onnx.runtime.is_installed", return_value=False):
            ours.append(fitted())
        labellers = [each.predict for each in ours] + [onnx_labeller(each, examples) for each in export_peers(folder)]
        common.print_header(["Images a second", *OURS, "XLA alone", "ONNX Runtime", "Ratio", "Its int8", "Ratio"])
        for name, photos in (("Caltech-101", small), ("12-megapixel JPEG files", large)):
            own, peers = np.split(rates(labellers, photos), [len(ours)])
            beside = [(f"{np.median(peer):.1f}", f"**{np.median(own[0] / peer):.2f}×**") for peer in peers]
            common.print_row(name, *(f"{each:.1f}" for each in np.median(own, 1)), *beside[0], *beside[1])

        joined = [fitted(model="accurate", **each).predict for each in ({}, EXACT)]
        print(
            "\n`accurate` takes {:.1f} a second, and {:.1f} if exact.".format(*np.median(rates(joined, small[:16]), 1))
        )

        ours[0].save(folder / "saved")
        shutil.rmtree(cache_folder() / "features", ignore_errors=True)
        runs = [common.run_module("fewshot_jax.predict", "--classifier", folder / "saved", each) for each in small[:5]]
        seconds = np.median([run.seconds for run in runs[1:]])  # The first fills the cache of compiled programs.
        print(f"\nOne new photo against a saved classifier, from the command's start: {seconds:.1f} s.")


if __name__ == "__main__":
    main()
