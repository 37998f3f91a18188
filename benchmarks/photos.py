"""From files to labels, beside transformers on PyTorch. Needs photos/caltech50.zip under $FEWSHOT_JAX_DATA."""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from PIL import Image, ImageOps

from benchmarks import common
from fewshot_jax import FewShotClassifier
from fewshot_jax.command import prepare_process

Labeller = Callable[[list[Path]], object]


def pytorch_labeller(size: int, examples: list[Path]) -> Labeller:
    """The usual pipeline: open, turn upright, the model's own processor, and batches of 8."""
    name, sizes = "facebook/dinov2-small", {"size": {"shortest_edge": size * 8 // 7}, "crop_size": size}
    model, processor = (
        transformers.AutoModel.from_pretrained(name).eval(),
        transformers.BitImageProcessorPil.from_pretrained(name, **sizes),
    )

    @torch.inference_mode()
    def embed(files: list[Path]) -> torch.Tensor:
        batches = (
            [ImageOps.exif_transpose(Image.open(f)).convert("RGB") for f in files[i : i + 8]]
            for i in range(0, len(files), 8)
        )
        features = [model(**processor(batch, return_tensors="pt")).pooler_output for batch in batches]
        return torch.nn.functional.normalize(torch.cat(features))

    prototypes = embed(examples)
    return lambda files: (embed(files) @ prototypes.T).argmax(1)


def compare(name: str, size: int, examples: list[Path], files: list[Path]) -> None:
    ours = FewShotClassifier(size=size).fit(examples, range(len(examples))).predict
    rates: dict[Labeller, list[float]] = {ours: [], pytorch_labeller(size, examples): []}
    ours(files[:1])
    for _ in range(3):
        for label, measured in rates.items():
            start = time.perf_counter()
            label(files)
            measured.append(len(files) / (time.perf_counter() - start))
    our_rate, their_rate = map(statistics.median, rates.values())
    common.print_row(name, f"{our_rate:.1f}", f"{their_rate:.1f}", f"**{our_rate / their_rate:.1f}×**")


def main() -> None:
    prepare_process()  # The allocator's settings serve both sides.
    common.print_machine("torch", "transformers")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.unpack_archive(Path(os.environ["FEWSHOT_JAX_DATA"], "photos", "caltech50.zip"), folder)
        files = sorted(folder.glob("*/*.jpg"))
        examples, small = files[:200:25], files[1::26]
        large = [folder / f"{index}.jpg" for index in range(16)]
        noise = Image.effect_noise((4000, 3000), 40).convert("RGB")  # Grain, for a camera's file size.
        for source, target in zip(small, large, strict=False):
            Image.blend(Image.open(source).convert("RGB").resize(noise.size), noise, 0.1).save(target, quality=92)

        common.print_header(["Photos", "Ours, images/s", "transformers, images/s", "Ratio"])
        compare("Caltech-101, at 224 px", 224, examples, small)
        compare("Caltech-101, at 154 px", 154, examples, small)
        compare("12-megapixel JPEGs, at 224 px", 224, examples, large)

        FewShotClassifier().fit(examples, range(len(examples))).save(folder / "saved")
        runs = [common.run_module("fewshot_jax.predict", "--classifier", folder / "saved", large[0]) for _ in range(2)]
        print(f"\nOne photo against a saved classifier, from the command's start: {runs[1].seconds:.1f} s.")


if __name__ == "__main__":
    main()
