"""Any labelled image dataset of tensorflow-datasets, as `tfds:NAME`."""

import os
from pathlib import Path
from typing import Any

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.console import track
from fewshot_jax.data.cache import Classes, cached_image_set, in_content_order, stamp
from fewshot_jax.data.downloads import files_of
from fewshot_jax.data.image_set import ImageSet
from fewshot_jax.data.images import Pixels, pixel_format, read_pixels
from fewshot_jax.errors import UserError

PREFIX = "tfds:"


def load_tfds(config: DataConfig) -> ImageSet:
    """All its splits together, to be divided as a folder of the same images would be."""
    builder = _prepared(config.source.removeprefix(PREFIX))
    info = builder.info
    image_key, label_key = info.supervised_keys or ("image", "label")
    features = dict(info.features.items())
    if image_key not in features or not hasattr(features.get(label_key), "names"):
        raise UserError(f"{config.source} needs an image and a class label; it has {sorted(features)}.")

    def decode() -> Classes:
        import tensorflow_datasets as tfds

        classes: dict[str, list[Pixels]] = {}
        for split in sorted(info.splits):
            dataset = builder.as_dataset(split=split)
            for example in track(tfds.as_numpy(dataset), info.splits[split].num_examples, f"Reading {split}"):
                if example[label_key] >= 0:  # Test splits often withhold their labels as -1.
                    pixels = read_pixels(example[image_key], config)
                    name = info.features[label_key].int2str(int(example[label_key]))
                    classes.setdefault(name, []).append(pixels)
        for name in sorted(classes):
            yield name, in_content_order(classes.pop(name))

    folder = Path(builder.data_dir)
    return cached_image_set([folder, pixel_format(config)], stamp(files_of(folder)), decode)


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
    own = root and Path(root, name.partition(":")[0]).expanduser().is_dir()
    try:
        builder = tfds.builder(name, data_dir=Path(root).expanduser() if root and own else None)
        if not builder.is_prepared():
            builder.download_and_prepare()
    except tfds.core.DatasetNotFoundError:
        raise UserError(f"tensorflow-datasets has no dataset called {name}.") from None
    except (OSError, tfds.download.DownloadError) as error:
        raise UserError(f"{PREFIX}{name} could not be downloaded and prepared: {error}") from None
    return builder
