"""The page in a real browser. It needs chromium on the PATH, and playwright."""

import json
import re
import shutil
from collections import Counter

import pytest
from PIL import Image

from fewshot_jax import FewShotClassifier
from fewshot_jax.errors import UserError
from fewshot_jax.inference.page import facts
from fewshot_jax.inference.page.writing import save_page
from tests.helpers import pattern

NAMES = ["</script><b id=injected>x</b><!--", "$style & 猫", "a_very_long_name_" * 8]
EXAMPLES = [pattern(label, variant) for label in range(3) for variant in range(6)]
LABELS = [NAMES[1], *[NAMES[0]] * 5, *[NAMES[1]] * 6, *[NAMES[2]] * 6]  # The first is misfiled.
PHOTOS = [pattern(index % 3, 100 + index) for index in range(72)]
TRUTHS = [NAMES[2], *(NAMES * 24)[1:]]  # So is the first of these.


@pytest.fixture(scope="module")
def classifier(tiny_dinov2):
    return FewShotClassifier(tiny_dinov2, size=56).fit(EXAMPLES, LABELS)


@pytest.fixture(scope="module")
def answers(classifier):
    """The truth and the guess of each new photo."""
    return list(zip(TRUTHS, classifier.predict(PHOTOS).tolist(), strict=True))


@pytest.fixture(scope="module")
def page(classifier, tmp_path_factory):
    """Of the new photos and, last, a copy of an example."""
    folder = tmp_path_factory.mktemp("page")
    files = [folder / f"photo {index} & 'more'.png" for index in range(72)]
    for photo, file in zip(PHOTOS, files, strict=True):
        Image.fromarray(photo).save(file)
    save_page(folder / "page.html", classifier, [*files, EXAMPLES[3]], [*TRUTHS, LABELS[3]], examples=EXAMPLES[::-1])
    return folder / "page.html"


def facts_of(page):
    return json.loads(re.search(r'<script id="facts".*?>(.*?)</script>', page.read_text())[1])


def test_the_page_scores_only_new_photos_and_keeps_names_out_of_its_markup(page, answers):
    said = facts_of(page)
    assert sorted(said["labels"]) == sorted(NAMES) and "<b id" not in page.read_text()
    assert len(said["predictions"]) == 72
    assert said["measured"]["accuracy"] == pytest.approx(sum(truth == guess for truth, guess in answers) / 72)


def test_of_too_many_examples_it_shows_the_suspects_and_some_of_each_class(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(facts, "_MOST_EXAMPLES", 3)
    save_page(tmp_path / "page.html", classifier)
    said = facts_of(tmp_path / "page.html")
    assert said["exampleCount"] == 18 > len(said["examples"])
    assert {each["truth"] for each in said["examples"]} == {0, 1, 2}
    assert said["examples"][said["suspects"][0]["example"]]["name"] == "Example 0"


def test_truths_must_match_the_images(classifier, tmp_path):
    with pytest.raises(UserError, match="2 images and 1 true labels"):
        save_page(tmp_path / "page.html", classifier, EXAMPLES[:2], ["a"])


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="needs the [dev] extra")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_works_in_a_browser(page, answers, browser, width):
    tab, problems, requests = browser.new_page(viewport={"width": width, "height": 800}), [], []
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(page.as_uri())
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert sorted(tab.locator("#classes h3 bdi").all_inner_texts()) == sorted(NAMES)
    assert tab.locator("#injected").count() == 0
    assert tab.locator("#classes img").count() == 18
    assert tab.locator("#suspects h3").first.locator("b").all_inner_texts() == [NAMES[1], NAMES[0]]
    assert sorted(map(int, tab.locator("#confusions td button").all_inner_texts())) == sorted(Counter(answers).values())

    photos = tab.locator("#predictions .photo")
    tab.locator("#predictions").get_by_text("Show more (12 left)").click()
    scores = {each["name"]: each["score"] for each in facts_of(page)["predictions"]}
    assert photos.evaluate_all("cards => cards.map(each => each.title)") == sorted(scores, key=scores.get)

    tab.get_by_label("Kind").select_option("Mistakes")
    assert photos.count() == sum(truth != guess for truth, guess in answers)
    photos.filter(has_text="photo 0 & 'more'.png").click()
    pictures = tab.locator("dialog img")
    assert pictures.evaluate_all("all => Promise.all(all.map(i => i.decode().then(() => i.naturalWidth)))") == [16, 16]
    assert tab.evaluate("document.querySelector('dialog').scrollWidth") <= width
    tab.keyboard.press("Escape")
    cell = tab.locator("#confusions td button.wrong").first
    cell.click()
    assert tab.locator("#confusions .photo.wrong").count() == int(cell.inner_text())
    assert problems == [] and [url for url in requests if not url.startswith("data:")] == [page.as_uri()]
