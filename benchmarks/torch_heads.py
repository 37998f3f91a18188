"""EasyFSL's methods, set up as our heads are: the peer of benchmarks/heads.py and of tests/test_heads_parity.py.

It needs `pip install --no-deps easyfsl==1.5.0`.
"""

import sys
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn.functional import normalize

# EasyFSL's backbones import torchvision. Its methods need neither when they are given features.
for _name in ("easyfsl.modules", "easyfsl.modules.feat_resnet12", "easyfsl.modules.predesigned_modules"):
    sys.modules[_name] = mock.MagicMock()

from easyfsl import methods  # noqa: E402


class PlainMatching(methods.MatchingNetworks):
    """Without the LSTMs, which would be untrained. EasyFSL takes a query's length as the scale of its cosines."""

    def __init__(self, scale: float, **options: Any) -> None:
        super().__init__(**options)
        self.scale = scale

    def encode_support_features(self, features: Tensor) -> Tensor:
        return features

    def encode_query_features(self, features: Tensor) -> Tensor:
        return self.scale * features


class NormalizedPtMap(methods.PTMAP):
    """With the scaling and centring that the authors' code has after the power transform, and EasyFSL leaves out."""

    def compute_features(self, features: Tensor) -> Tensor:
        features = normalize(features.sign() * features.abs() ** self.power_factor)
        return normalize(features - features.mean(0))


def peer_of(name: str, settings: dict[str, Any], width: int) -> methods.FewShotClassifier:
    """EasyFSL's method for the head `name` with these settings, on features of this width."""
    shared = {"feature_normalization": None if settings["normalize"] == "none" else 2}

    def options(**ours: str) -> dict[str, Any]:
        return shared | {theirs: settings[key] for theirs, key in ours.items()}

    tuning = {"fine_tuning_steps": "steps", "fine_tuning_lr": "learning_rate"}
    match name:
        case "prototype":
            return methods.PrototypicalNetworks(**shared)
        case "simpleshot":
            return methods.SimpleShot(**shared)
        case "matching":
            return PlainMatching(feature_dimension=width, **options(scale="scale"))
        case "finetune":
            return methods.Finetune(**options(**tuning, temperature="scale"))
        case "bd_cspn":
            return methods.BDCSPN(**shared)
        case "laplacian_shot":  # EasyFSL counts a query among its own neighbours.
            knn = settings["neighbours"] + 1
            return methods.LaplacianShot(knn=knn, **options(inference_steps="steps", lambda_regularization="weight"))
        case "tim":
            weights = {key: key for key in settings if key.endswith("entropy_weight")}
            return methods.TIM(**options(**tuning, **weights, temperature="scale"))
        case "pt_map":
            kind = methods.PTMAP if settings["normalize"] == "none" else NormalizedPtMap
            return kind(**options(**tuning, lambda_regularization="scale", power_factor="power"))
    raise ValueError(f"EasyFSL has no {name}.")


@torch.no_grad()
def scores(peer: methods.FewShotClassifier, centred: bool, support: Tensor, labels: Tensor, queries: Tensor) -> Tensor:
    """One episode's scores. `centred` subtracts the examples' mean, as `centred_l2` does for classes of one size."""
    if centred:
        peer.feature_centering = support.mean(0)
    peer.process_support_set(support, labels)
    return peer(queries)
