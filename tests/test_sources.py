import functools
import gzip
import hashlib
import http.server
import importlib.util
import io
import os
import shutil
import struct
import subprocess
import sys
import threading
import zipfile

import numpy as np
import pytest
from PIL import Image

from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data import omniglot
from fewshot_jax.data.downloads import obtain
from fewshot_jax.data.fashion_mnist import CHECKSUMS
from fewshot_jax.data.provenance import TrainedOn
from fewshot_jax.data.sources import load_splits
from fewshot_jax.errors import UserError
from tests.helpers import pattern, write_classes


def load_folder(config):
    return load_splits(config, 2).all


def zipped():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("images_background/A/character01/1.png", os.urandom(2000))
    return stream.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A folder served on loopback, and its URL, with no data of the user's and an empty cache."""
    monkeypatch.delenv("FEWSHOT_JAX_DATA", raising=False)
    monkeypatch.setenv("FEWSHOT_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield tmp_path, f"http://127.0.0.1:{httpd.server_port}/"
        httpd.shutdown()


def test_a_download_is_checked_and_kept(server):
    (folder, url), content = server, zipped()
    (folder / "a.zip").write_bytes(content)
    assert obtain("set", url + "a.zip", hashlib.sha256(content).hexdigest()).read_bytes() == content
    (folder / "a.zip").unlink()
    assert obtain("set", url + "a.zip", hashlib.sha256(content).hexdigest()).read_bytes() == content


@pytest.mark.parametrize("checksum", ["0" * 64, None])
@pytest.mark.parametrize("content", [b"<html>Sign in to continue</html>", zipped()[:900]], ids=["page", "cut"])
def test_an_error_page_or_a_cut_download_is_refused_and_not_kept(server, content, checksum):
    folder, url = server
    (folder / "a.zip").write_bytes(content)
    with pytest.raises(UserError, match="cut short, or is an error page"):
        obtain("set", url + "a.zip", checksum)
    assert not list((folder / "cache").rglob("*.zip"))


def test_missing_data_says_where_to_put_it(server, monkeypatch):
    monkeypatch.setattr(omniglot, "BASE_URL", server[1])
    with pytest.raises(UserError, match=r"data is missing.*FEWSHOT_JAX_DATA/omniglot/images_background.zip"):
        load_splits(DataConfig(), 5)


@pytest.mark.parametrize(
    ("content", "message"), [(zipped()[:900], "truncated"), (zipped(), "holds 1 drawings")], ids=["cut", "partial"]
)
def test_a_users_own_archive_is_checked_by_its_contents(tmp_path, monkeypatch, content, message):
    monkeypatch.setenv("FEWSHOT_JAX_DATA", str(tmp_path))
    (tmp_path / "omniglot").mkdir()
    for name in (omniglot.BACKGROUND, omniglot.EVALUATION):
        (tmp_path / "omniglot" / name).write_bytes(content)
    with pytest.raises(UserError, match=f"images_background.zip.*{message}"):
        load_splits(DataConfig(), 5)


def test_a_truncated_idx_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSHOT_JAX_DATA", str(tmp_path))
    (tmp_path / "fashion_mnist").mkdir()
    for name in CHECKSUMS:
        (tmp_path / "fashion_mnist" / name).write_bytes(gzip.compress(struct.pack(">II", 2049, 60_000) + bytes(9)))
    with pytest.raises(UserError, match=r"train-labels-idx1-ubyte\.gz is truncated"):
        load_splits(DataConfig(source="fashion_mnist"), 5)


def test_a_folder_is_read_by_class_and_its_clutter_passed_over(tmp_path):
    write_classes(tmp_path, [2, 1])
    (tmp_path / "class01").rename(tmp_path / "cre\u0300me brûlée")
    (tmp_path / "class00" / "1.png").rename(tmp_path / "class00" / "1 é.PNG")
    for clutter in ["__MACOSX/a.png", "class00/._0.png", "class00/Thumbs.db", "class00/.ipynb_checkpoints/0.png"]:
        (tmp_path / clutter).parent.mkdir(exist_ok=True)
        (tmp_path / clutter).write_text("not an image")
    images = load_folder(DataConfig(source=str(tmp_path), size=16))
    assert (images.names, images.counts.tolist()) == (["class00", "crème brûlée"], [2, 1])
    read = {(label, image.tobytes()) for label, image in zip(images.labels, images.images, strict=True)}
    assert read == {(label, pattern(label, variant).tobytes()) for label, variant in [(0, 0), (0, 1), (1, 0)]}


def test_a_changed_file_is_not_served_from_the_cache_even_with_its_old_size_and_date(tmp_path):
    (tmp_path / "a").mkdir()
    file, config = tmp_path / "a" / "1.bmp", DataConfig(source=str(tmp_path), size=16)
    for variant in range(2):
        Image.fromarray(pattern(0, variant)).save(file)
        os.utime(file, (0, 0))
        np.testing.assert_array_equal(load_folder(config).images[0, ..., 0], pattern(0, variant))


def test_a_split_by_images_shares_no_image(tmp_path):
    splits = load_splits(DataConfig(source=str(write_classes(tmp_path, [20, 31])), split="images"), 2)
    assert sorted(np.concatenate([splits.train.rows, splits.validation.rows, splits.test.rows])) == list(range(51))
    assert splits.test.counts.tolist() == [4, 6]


def test_glyphs_merge_look_alikes_and_repeat_no_image():
    glyphs = load_splits(DataConfig(source="glyphs"), 5).all
    (with_a,) = (name for name in glyphs.names if "A" in name)
    assert {"\N{GREEK CAPITAL LETTER ALPHA}", "\N{CYRILLIC CAPITAL LETTER A}"} < set(with_a) and "B" not in with_a
    assert len(glyphs.names) > 200
    assert len(np.unique(glyphs.images, axis=0)) == len(glyphs.images)


def test_tfds_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(UserError, match=r"pip install '\.\[tfds\]'"):
        load_splits(DataConfig(source="tfds:anything"), 5)


@pytest.mark.slow
def test_omniglots_splits_have_their_sizes_and_refuse_each_other(real_data):
    real_data("omniglot")
    splits = {name: load_splits(DataConfig(split=name), 5) for name in ("shuffled", "vinyals", "lake")}
    sizes = {name: [len(part.names) for part in (s.train, s.validation, s.test)] for name, s in splits.items()}
    assert sizes == {"shuffled": [1100, 100, 423], "vinyals": [1028, 172, 423], "lake": [792, 172, 400]}
    by_digest = sorted(splits["shuffled"].all.names, key=lambda name: hashlib.sha256(name.encode()).hexdigest())
    assert set(splits["shuffled"].test.names) == set(by_digest[-423:])
    assert splits["shuffled"].all.images.mean() / 255 == pytest.approx(0.92206, abs=0.01)
    for name, own in splits.items():
        TrainedOn.of(own).refuse_overlap(own.test, False)
        if name != "shuffled":
            with pytest.raises(UserError, match="was trained on"):
                TrainedOn.of(splits["shuffled"]).refuse_overlap(own.test, False)


@pytest.mark.slow
def test_unpacked_omniglot_reads_like_the_archives(real_data, tmp_path, monkeypatch):
    source, packed = real_data("omniglot"), load_splits(DataConfig(split="lake"), 20).test
    monkeypatch.setenv("FEWSHOT_JAX_DATA", str(tmp_path))
    shutil.unpack_archive(source / "all_runs.zip", tmp_path / "omniglot" / "all_runs")
    for name in (omniglot.BACKGROUND, omniglot.EVALUATION):
        (tmp_path / "omniglot" / name).symlink_to(source.resolve() / name)
    np.testing.assert_array_equal(load_splits(DataConfig(split="lake"), 20).test.images, packed.images)


@pytest.mark.slow
def test_fashion_mnist_validates_on_the_last_training_images(real_data):
    raw = gzip.decompress(real_data("fashion_mnist/train-images-idx3-ubyte.gz").read_bytes())
    splits = load_splits(DataConfig(source="fashion_mnist", images_per_class=50), 10)
    assert [part.counts.sum() for part in (splits.train, splits.validation, splits.test)] == [500, 5000, 10_000]
    last = np.frombuffer(raw[-5000 * 784 :], np.uint8).reshape(5000, -1)
    assert sorted(map(bytes, last)) == sorted(each.tobytes() for each in splits.all.images[splits.validation.rows])


BUILD_TFDS = """
import sys
import numpy as np
import tensorflow_datasets as tfds

def examples(labels):
    for index, label in enumerate(labels):
        image = np.random.default_rng([label, index % 3]).integers(0, 256, (16, 16, 1), np.uint8)
        yield index, {"image": image, "label": label}

class Overlapping(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"image": tfds.features.Image(shape=(16, 16, 1)), "label": tfds.features.ClassLabel(num_classes=8)}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        splits = {"train": range(6), "small1": range(2), "test": range(6, 8)}
        return {name: self._generate_examples(np.repeat(labels, 3)) for name, labels in splits.items()}

    def _generate_examples(self, labels):
        return examples(labels)

Overlapping(data_dir=sys.argv[1]).download_and_prepare()
"""
LOAD_TFDS = """
from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.sources import load_splits

for version in (3, 2):
    splits = load_splits(DataConfig(source="tfds:overlapping", version=version), 2)
    print(splits.is_published, splits.all.counts.tolist(), splits.test.names)
"""


@pytest.mark.slow
def test_tfds_keeps_its_split_and_an_image_in_two_splits_counts_once(tmp_path):
    if not importlib.util.find_spec("tensorflow_datasets"):
        pytest.skip("needs the [tfds] extra")
    (tmp_path / "build.py").write_text(BUILD_TFDS)
    subprocess.run([sys.executable, tmp_path / "build.py", tmp_path], check=True)
    environment = os.environ | {"FEWSHOT_JAX_DATA": str(tmp_path)}
    published, pooled = subprocess.check_output(
        [sys.executable, "-c", LOAD_TFDS], env=environment, text=True
    ).splitlines()
    assert published == f"True {[3] * 8} ['6', '7']"
    assert pooled.startswith(f"False {[3] * 8}")
