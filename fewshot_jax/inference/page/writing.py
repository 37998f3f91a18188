"""The page as a file: its facts, its thumbnails, and the script and style that show them."""

import base64
import hashlib
import io
import json
import string
from collections.abc import Hashable, Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from fewshot_jax.console import track
from fewshot_jax.data.images import ImageLike, opened
from fewshot_jax.data.inputs import image_list
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path
from fewshot_jax.inference.labels import plain_labels
from fewshot_jax.inference.page.facts import gather
from fewshot_jax.storage.outputs import check_outputs, write_output
from fewshot_jax.threads import map_ahead

if TYPE_CHECKING:
    from fewshot_jax.inference.learner import Learner, Prediction

MOST_PREDICTIONS = 50_000
_THUMBNAILS_IN_BLOCK = 200
# The side of a thumbnail in pixels, for a page of up to so many photos.
_SIDES = {1_000: 256, 15_000: 128, float("inf"): 80}


def save_page(
    path: str | Path,
    classifier: "Learner",
    images: Iterable[ImageLike] = (),
    truths: Iterable[Hashable] | None = None,
    *,
    predictions: "Sequence[Prediction] | None" = None,
    examples: Iterable[ImageLike] = (),
    overwrite: bool = False,
) -> None:
    """Writes one HTML file that needs no network and no server.

    It shows what `classifier.check()` finds and, if there are `images`, their predictions from least to most sure.

    Args:
        path: the file, which ends in `.html`.
        classifier: a fitted classifier.
        images: photos to classify and show, up to 50,000.
        truths: their true labels, if known. Mistakes are then marked, and the accuracy is measured.
        predictions: what `classifier.classify(images)` gave, if you have it already.
        examples: the classifier's examples in any order, if they were arrays or their files have moved.
        overwrite: whether a file that is not an earlier page may be replaced.

    Example:
        >>> from fewshot_jax import FewShotClassifier
        >>> images = [Image.linear_gradient("L"), Image.radial_gradient("L")]
        >>> classifier = FewShotClassifier("omniglot").fit(images, ["slope", "dot"])
        >>> save_page("check.html", classifier, examples=images)
    """
    path, images = expand_path(path), image_list(images)
    check_page(path, len(images))
    check_outputs([(path, "page")], overwrite)
    labels = None if truths is None else plain_labels(truths)
    if labels is not None and len(labels) != len(images):
        raise UserError(f"There are {len(images)} images and {len(labels)} true labels: give one for each.")
    predictions = classifier.classify(images) if predictions is None else predictions
    facts, pictures = gather(classifier, images, predictions, labels, image_list(examples))
    write_output(path, "page", render(facts, pictures).encode(), overwrite)


def check_page(path: Path, predictions: int) -> None:
    """Refuses, before the photos are classified, a page that could not be opened."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"A page's name must end in .html, unlike {path}.")
    if predictions > MOST_PREDICTIONS:
        raise UserError(f"A page holds at most {MOST_PREDICTIONS:,} predictions, not {predictions:,}.")


def render(facts: dict[str, Any], pictures: Sequence[ImageLike | None]) -> str:
    """The page's text. Users' names are only in the JSON, where no `<` is left to end its element."""
    side = next(side for most, side in _SIDES.items() if len(pictures) <= most)
    thumbnails = list(track(map_ahead(lambda each: _thumbnail(each, side), pictures), len(pictures), "Making the page"))
    blocks = [
        thumbnails[start : start + _THUMBNAILS_IN_BLOCK] for start in range(0, len(pictures), _THUMBNAILS_IN_BLOCK)
    ]
    template, style, script = (
        resources.files(__package__).joinpath(f"page.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    return string.Template(template).substitute(
        style=style,
        style_hash=_permit(style),
        script=script,
        script_hash=_permit(script),
        facts=json.dumps(facts | {"thumbnailsInBlock": _THUMBNAILS_IN_BLOCK}).replace("<", "\\u003c"),
        thumbnails="\n".join(
            f'<script class="thumbnails" type="text/plain">{" ".join(block)}</script>' for block in blocks
        ),
    )


def _permit(code: str) -> str:
    """What lets this code, and no other, run under the page's content security policy."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"


def _thumbnail(source: ImageLike | None, side: int) -> str:
    """A JPEG in base64, or nothing for an example whose file is gone."""
    if source is None:
        return ""
    try:
        with opened(source, side) as image:
            scale = min(side / max(image.size), 1)
            small = image.resize([max(round(scale * each), 1) for each in image.size], Image.Resampling.BICUBIC)
    except UserError:
        return ""
    small.info.clear()  # A photo's comment is not for the page's readers.
    stream = io.BytesIO()
    small.save(stream, "JPEG", quality=75, optimize=True)
    return base64.b64encode(stream.getvalue()).decode()
