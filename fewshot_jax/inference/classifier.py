"""The classifier as a scikit-learn estimator."""

from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin

from fewshot_jax.inference.learner import Learner


class FewShotClassifier(Learner, ClassifierMixin, TransformerMixin, BaseEstimator):
    """Learns classes from a few images of each. Images are paths, PIL images or arrays, and labels anything hashable.

    Each image is classified on its own, whatever else is in the batch, unless `head` names a transductive one.
    A new `threshold` or `head` takes effect at once. Any other new argument needs another `fit`.

    Args:
        model: a ready model's name, a run's folder or a pretrained checkpoint.
        size: the side in pixels at which a pretrained encoder sees images. Smaller is faster.
        threshold: the share of the classes' own photos to call `known`, such as "90%". By default it is 95%, but
            unrelated photos are refused in any case. A number is the least logit of the nearest prototype.
        head: how classes are learned from features. By default the model's own, which is `auto` for a pretrained one.
        precision: of a pretrained encoder's large products: "float32", "bfloat16" or, by default for most, "int8".
        patch_share: of each image's patches, which a pretrained encoder sees. By default 0.625 for DINOv2, else 1.

    Example:
        >>> import numpy as np
        >>> bars = [np.pad(np.zeros((20, width), np.uint8), 6, constant_values=255) for width in (2, 3, 4)]
        >>> classifier = FewShotClassifier("omniglot").fit([bars[0], bars[1].T], ["upright", "lying"])
        >>> classifier.predict([bars[2], bars[2].T]).tolist()
        ['upright', 'lying']
    """
