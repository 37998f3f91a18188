"""The time to write and to open a page of many photos. Needs chromium, and photos/caltech50.zip in $FEWSHOT_JAX_DATA.

The photos and their predictions are repeated to reach the count. Each still gets a thumbnail of its own.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks import common
from fewshot_jax import FewShotClassifier
from fewshot_jax.command import prepare_process
from fewshot_jax.inference.page.writing import save_page

DRAWN = "() => Promise.all([...document.images].slice(0, 30).map(each => each.decode())).then(() => performance.now())"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[1_000, 10_000])
    counts = parser.parse_args().counts
    prepare_process()
    common.print_machine("playwright")
    common.print_header(["Photos", "MB", "Seconds to write", "Seconds to open", "The renderer's CPU seconds"])
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        shutil.unpack_archive(Path(os.environ["FEWSHOT_JAX_DATA"], "photos", "caltech50.zip"), folder)
        files, page = sorted(Path(folder).rglob("*.jpg")), Path(folder, "page.html")
        examples, photos = files[::12], files[1::12]
        classifier = FewShotClassifier(size=56).fit(examples, [file.parent.name for file in examples])
        predictions = classifier.classify(photos)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for count in counts:
            repeats, start = count // len(photos) + 1, time.perf_counter()
            save_page(page, classifier, (photos * repeats)[:count], predictions=(predictions * repeats)[:count])
            written = time.perf_counter() - start
            tab = browser.new_page()
            tab.goto(page.as_uri(), timeout=120_000)
            opened = tab.evaluate(DRAWN) / 1e3
            tools = tab.context.new_cdp_session(tab)
            tools.send("Performance.enable")
            metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
            figures = page.stat().st_size / 1e6, written, opened, metrics["ProcessTime"]
            common.print_row(f"{count:,}", *(f"{figure:.1f}" for figure in figures))
            tab.close()


if __name__ == "__main__":
    main()
