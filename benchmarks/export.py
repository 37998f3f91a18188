"""How often an ONNX file gives `predict`'s answer, and its time. Needs domains/*.zip under $FEWSHOT_JAX_DATA.

Each set's classifier is fitted on five photos a class, and both forms classify the set's other photos.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import common
from fewshot_jax import FewShotClassifier
from fewshot_jax.command import prepare_process
from fewshot_jax.data.folder import class_files

SHOTS = 5
# The manual's lines, in a loop. It runs in a process of its own, which may have nothing else installed.
SERVER = """
import json, sys, time
import numpy as np, onnxruntime
from PIL import Image, ImageOps

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[2])
session = onnxruntime.InferenceSession(sys.argv[1], options)
labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
for file in json.load(sys.stdin):
    start, used = time.perf_counter(), time.process_time()
    photo = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    index, score, known = session.run(None, {"pixels": np.asarray(photo)[None]})
    print(json.dumps([labels[index[0]], bool(known[0]), time.perf_counter() - start, time.process_time() - used]))
"""


def serve(file: Path, photos: list[Path], arguments: argparse.Namespace) -> list[tuple[str, bool, float, float]]:
    words = [arguments.python, "-I", "-c", SERVER, str(file), str(arguments.threads)]
    out = subprocess.check_output(words, input=json.dumps(list(map(str, photos))), text=True)
    return [json.loads(line) for line in out.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help="names in domains/ (default: all)")
    parser.add_argument("--model", default="dinov2-small")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--photos", type=int, help="a random sample of so many from each set (default: all)")
    parser.add_argument("--python", default=sys.executable, help="an interpreter with ONNX Runtime and Pillow")
    parser.add_argument("--threads", type=int, default=0, help="for ONNX Runtime (default: all cores)")
    arguments = parser.parse_args()
    prepare_process()
    common.print_machine("onnxruntime", "jax2onnx")
    common.print_header(["Set", "Photos", "Same label", "Same `known`", "Median ms", "Median CPU ms", "MB"])

    domains = Path(os.environ["FEWSHOT_JAX_DATA"], "domains")
    for name in arguments.sets or sorted(archive.stem for archive in domains.glob("*.zip")):
        with tempfile.TemporaryDirectory() as folder:
            shutil.unpack_archive(domains / f"{name}.zip", folder)
            classes = class_files(Path(folder, name))
            examples = {file: label for label, files in classes.items() for file in files[:SHOTS]}
            others = [file for files in classes.values() for file in files[SHOTS:]]
            photos = [others[index] for index in np.random.default_rng(0).permutation(len(others))[: arguments.photos]]
            classifier = FewShotClassifier(arguments.model).fit(examples.keys(), examples.values())
            file = Path(folder, "classifier.onnx")
            classifier.export(file, int8=arguments.int8)
            labels, known, *times = zip(*serve(file, photos, arguments), strict=True)
            expected = classifier.classify(photos)
            common.print_row(
                name,
                len(photos),
                sum(each.label == label for each, label in zip(expected, labels, strict=True)),
                sum(each.known == flag for each, flag in zip(expected, known, strict=True)),
                *(f"{1e3 * statistics.median(seconds):.0f}" for seconds in times),
                f"{file.stat().st_size / 1e6:.0f}",
            )


if __name__ == "__main__":
    main()
