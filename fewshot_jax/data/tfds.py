"""Any labelled image dataset of tensorflow-datasets, as `tfds:NAME`."""

import os
from pathlib import Path
from typing import Any

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import track
from fewshot_jax.data.cache import stamp
from fewshot_jax.data.collection import Decoded, DecodedClasses, collect_splits, decode, without_clashes
from fewshot_jax.data.downloads import files_of
from fewshot_jax.data.image_set import PART_NAMES, Part, Splits
from fewshot_jax.errors import UserError
from fewshot_jax.files import expand_path

PREFIX = "tfds:"


def load_tfds(config: DataConfig, ways: int) -> Splits:
    """Its own train, validation and test splits or, where it has no two of those, all its images divided anew."""
    builder = _prepared(config.source.removeprefix(PREFIX))
    info = builder.info
    image_key, label_key = info.supervised_keys or ("image", "label")
    features = dict(info.features.items())
    if image_key not in features or not hasattr(features.get(label_key), "names"):
        raise UserError(f"{config.source} needs an image and a class label; it has {sorted(features)}.")

    def classes() -> DecodedClasses:
        import tensorflow_datasets as tfds

        decoded: dict[str, list[Decoded]] = {}
        for split, part in _parts(sorted(info.splits), config).items():
            dataset = builder.as_dataset(split=split)
            for example in track(tfds.as_numpy(dataset), info.splits[split].num_examples, f"Reading {split}"):
                if example[label_key] >= 0:  # Test splits often withhold their labels as -1.
                    label = info.features[label_key].int2str(int(example[label_key]))
                    name = f"An image of '{label}' in the {split} split of {config.source}"
                    decoded.setdefault(label, []).append(decode(example[image_key], config, name, part))
        return without_clashes(decoded)

    folder = Path(builder.data_dir)
    return collect_splits(classes, stamp(files_of(folder), folder), folder, config, ways)


def _parts(splits: list[str], config: DataConfig) -> dict[str, Part]:
    """Beside a published split, others are extras: subsets of it, as Omniglot's `small1`, or further data."""
    published = {split: PART_NAMES[split] for split in splits if split in PART_NAMES}
    # Runs of data.version 2 pooled them all, and must find the same images again.
    return published if len(published) > 1 and config.version > 2 else dict.fromkeys(splits, Part.TRAIN)


def _prepared(name: str) -> Any:
    try:
        import tensorflow as tf
        import tensorflow_datasets as tfds
    except ImportError:
        raise UserError(
            f"{PREFIX}{name} needs TensorFlow and tensorflow-datasets. In the project's folder, run:"
            " pip install '.[tfds]'"
        ) from None
    tf.config.set_visible_devices([], "GPU")  # TensorFlow would take the memory that JAX needs.
    root = os.environ.get("FEWSHOT_JAX_DATA")
    own = root and (expand_path(root) / name.partition(":")[0]).is_dir()
    try:
        builder = tfds.builder(name, data_dir=expand_path(root) if root and own else None)
        if not builder.is_prepared():
            builder.download_and_prepare()
    except tfds.core.DatasetNotFoundError:
        raise UserError(f"tensorflow-datasets has no dataset called {name}.") from None
    except (OSError, tfds.download.DownloadError) as error:
        raise UserError(f"{PREFIX}{name} could not be downloaded and prepared: {error}") from None
    return builder
