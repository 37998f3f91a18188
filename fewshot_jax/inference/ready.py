"""The models that can be asked for by name. Nothing here imports JAX, so listing them is quick."""

from pathlib import Path

READY_FOLDER = Path(__file__).parent.parent / "ready"
READY_MODELS = {
    "dinov2-small": "photos; the default, and the quickest (88 MB)",
    "accurate": "photos; dinov2-small and siglip2-base joined, with class names as evidence (1.6 GB)",
    "siglip2-base": "photos, signs and packaging, with class names as evidence (1.5 GB)",
    "dinov2-base": "photos; a larger DINOv2 (346 MB)",
    "dinov2-large": "photos; a larger DINOv2 (1.2 GB)",
    "dinov2-giant": "photos; the largest DINOv2 (4.5 GB)",
    "dinov2-with-registers-small": "photos; DINOv2 trained with register tokens (88 MB)",
    "dinov2-with-registers-base": "photos; a larger one (346 MB)",
    "omniglot": "handwritten characters and symbols; the weights of best_omniglot (in the package)",
    "coseg": "co-segmentation; the head of coseg_icoseg, on dinov2-small (in the package)",
}
# The encoders behind those names that are no checkpoint's own.
RECIPES = {"accurate": "dinov2-small+siglip2-base"}
