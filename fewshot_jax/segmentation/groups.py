"""Segmenting a whole folder: which subjects it holds, and each photo's mask, in time that grows with its size."""

import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy.cluster import hierarchy

from fewshot_jax.segmentation.matching import Marked
from fewshot_jax.segmentation.pipeline import Cut, Pipeline

PARTNERS = 6
# A photo holds a subject's object if it shares one with at least this share of its partners.
_QUORUM = 0.3
_WITNESSES = 3  # From each of two sets of photos, to say whether they are one subject.
_SHARED = 0.5
_SUBJECTS_TRIED = 2


class Group:
    """Photos that were given together.

    Args:
        pipeline: the network.
        images: what it describes each photo as.

    Attributes:
        subjects: for each subject, the positions of its two or more photos. The largest comes first.
    """

    def __init__(self, pipeline: Pipeline, images: Sequence[Marked]) -> None:
        self._pipeline, self._images = pipeline, images
        self._pooled = np.stack([image.marking.pooled for image in images])
        self.subjects = sorted(self._find_subjects(), key=lambda members: (-len(members), members[0]))
        self._partners = [self._typical(members, PARTNERS) for members in self.subjects]
        self._subject_of = {index: subject for subject, members in enumerate(self.subjects) for index in members}

    def cut(self, index: int, photo: Image.Image) -> tuple[Cut, int | None]:
        """A photo's mask, and the position of its subject in `subjects`, or None if it holds no subject's object."""
        image, most = self._images[index], 0.0
        for subject in self._candidates(index):
            partners = [self._images[other] for other in self._partners[subject] if other != index]
            first = self._pipeline.first_mask(image, partners, given=False)
            support = float(np.sort(first.sharing)[-int(np.ceil(_QUORUM * len(partners)))])
            if index in self._subject_of or support > _SHARED:
                return self._pipeline.cut(photo, image, [first]), subject
            most = max(most, support)
        return Cut.empty(most / _SHARED), None

    def _candidates(self, index: int) -> list[int]:
        """A photo that fell into no subject may still hold the object of one, beside something more striking."""
        if index in self._subject_of:
            return [self._subject_of[index]]
        likeness = [(self._pooled[partners] @ self._pooled[index]).mean() for partners in self._partners]
        return np.argsort(likeness)[::-1][:_SUBJECTS_TRIED].tolist()

    def _find_subjects(self) -> list[list[int]]:
        """Likeness proposes where to divide the photos, and the decision network says whether to."""
        subjects, undecided = [], [hierarchy.to_tree(hierarchy.linkage(self._pooled, "average"))]
        while undecided:
            if (node := undecided.pop()).is_leaf():
                continue
            sides = [self._typical(side.pre_order(), _WITNESSES) for side in (node.left, node.right)]
            pairs = itertools.product(*([self._images[index] for index in side] for side in sides))
            if np.mean([self._pipeline.sharing(*pair) for pair in pairs]) > _SHARED:
                subjects.append(sorted(node.pre_order()))
            else:
                undecided += [node.left, node.right]
        return subjects

    def _typical(self, members: list[int], count: int) -> list[int]:
        """A spread of the more typical photos, so that a few strangers cannot vouch for each other."""
        pooled = self._pooled[members]
        ranked = np.argsort(-(pooled @ pooled.mean(0)), kind="stable")[: max(round(0.7 * len(members)), count)]
        return [members[ranked[rank]] for rank in np.unique(np.linspace(0, len(ranked) - 1, count).round().astype(int))]
