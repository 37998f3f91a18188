"""Folders, CSV files and benchmarks' layouts as people hold them, and the cache of what they give."""

import io
import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest

from fewshot_jax.data import cifar_fs, collection
from fewshot_jax.data.cache import cached_image_set, stamp
from fewshot_jax.data.folder import class_files, image_files
from fewshot_jax.data.provenance import TrainedOn
from fewshot_jax.errors import UserError
from tests.helpers import write_classes
from tests.test_identity import load


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def listed(source):
    return {label: [file.name for file in files] for label, files in class_files(source).items()}


def contents(splits):
    return [
        dict(zip(part.names, part.counts.tolist(), strict=True)) if part else None
        for part in (splits.train, splits.validation, splits.test)
    ]


def test_links_are_followed_once_and_never_back_up(tmp_path, capsys):
    touch(tmp_path, "data/cat/1.png", "data/dog/2.png", "disk/3.png", "birds/4.png")
    links = {"data/cat/more": "disk", "data/cat/again": "disk", "disk/back": "data/cat", "data/cat/up": "data"}
    for link, target in (links | {"data/bird": "birds", "data/self": "data", "data/fox": "unmounted"}).items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert listed(tmp_path / "data") == {"bird": ["4.png"], "cat": ["1.png", "3.png"], "dog": ["2.png"]}
    assert "fox, a link that leads nowhere" in capsys.readouterr().err


@pytest.mark.parametrize("clutter", ["@eaDir", ".@__thumb", "#recycle", "$Recycle.Bin", "@Recently-Snapshot"])
def test_thumbnails_and_bins_are_neither_classes_nor_images(tmp_path, clutter):
    touch(tmp_path, "cat/1.jpg", f"cat/{clutter}/1.jpg/thumb.jpg", f"{clutter}/old.jpg")
    assert listed(tmp_path) == {"cat": ["1.jpg"]}


def test_a_raw_photo_with_no_jpeg_beside_it_is_mentioned(tmp_path, capsys):
    touch(tmp_path, "1.jpg", "1.CR2", "2.CR2")
    assert image_files(tmp_path) == [tmp_path / "1.jpg"]
    assert "Passing over 1 pictures" in capsys.readouterr().err


@pytest.mark.parametrize("others", [["val/cat/2.png"], ["Test/3.png", "notes/a.txt"], []])
def test_parts_above_the_classes_are_not_taken_for_examples(tmp_path, others):
    touch(tmp_path, "train/cat/1.png", *others)
    with pytest.raises(UserError, match=r"Give .*train\.$"):
        class_files(tmp_path)


def test_a_train_may_be_a_class(tmp_path):
    touch(tmp_path, "train/monday/1.png", "bus/2.png")
    assert listed(tmp_path) == {"bus": ["2.png"], "train": ["1.png"]}


def test_all_unreadable_files_are_named_at_once(tmp_path):
    touch(write_classes(tmp_path, [2, 2]), "class00/empty.png", "class01/void.jpg")
    with pytest.raises(UserError, match=r"empty\.png.*void\.jpg"):
        load(tmp_path)


TABLE = "path,label\na/1.jpg,crème brûlée\na/é 2.jpg,crème brûlée\nb/3.png,-007\n"
SAVED = {
    "plain": TABLE.encode(),
    "Excel UTF-8": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel in Europe": TABLE.replace(",", ";").encode("cp1252"),
    "Unicode text": TABLE.replace(",", "\t").encode("utf-16"),
    "titles": f"sep=,\nMy photos, May\n,\n{TABLE},\n\n".encode(),
    "no headings": TABLE.partition("\n")[2].encode(),
    "Windows paths": TABLE.replace("/", "\\").encode(),
    "macOS accents": TABLE.replace("é", "e\u0301").encode(),
    "spaces": TABLE.replace(",", " , ").replace("e b", "e\xa0b", 1).encode(),
    "guarded": TABLE.replace("-007", "'-007").encode(),
    "wider": 'Note,Class,File name\n"x, y",crème brûlée,a/1.jpg\n,crème brûlée,a/é 2.jpg\nz,-007,b/3.png'.encode(),
    "pandas": ",file,dish\n0,a/1.jpg,crème brûlée\n1,a/é 2.jpg,crème brûlée\n2,b/3.png,-007\n".encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_file_reads_the_same_however_it_was_saved(tmp_path, form):
    touch(tmp_path, "a/1.jpg", "a/é 2.jpg", "b/3.png")
    (tmp_path / "labels.csv").write_bytes(SAVED[form])
    assert listed(tmp_path / "labels.csv") == {"-007": ["3.png"], "crème brûlée": ["1.jpg", "é 2.jpg"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\n1.png,a\n9.png,b", "line 3: there is no .*9.png"),
        ("path,label\n1,a\n2.png,b", "line 2: there is no"),
        ("path,label\n1.png,a\n2.png,", "line 3: 2.png has no label"),
        ("path,label\n1.png,nut, hex\n2.png,b", "line 2 has more than 2 cells"),
        ("path,colour,shape\n1.png,red,ring", "2 columns that could hold the labels"),
        ("path,label,split\n1.png,a,train\n2.png,a,later", "line 3: the split is 'later'"),
        ("path,label\n", "names no images"),
    ],
)
def test_a_csv_file_in_doubt_is_refused_with_its_line(tmp_path, text, message):
    touch(tmp_path, "1.png", "2.png")
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        class_files(tmp_path / "labels.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_short_tables_accents_are_not_guessed_at(tmp_path, encoding):
    touch(tmp_path, "1.png", "2.png", "3.png")
    (tmp_path / "labels.csv").write_text("path,label\n1.png,Öl\n2.png,€5\n3.png,ÅÄÖ\n", encoding)
    assert set(class_files(tmp_path / "labels.csv")) == {"Öl", "€5", "ÅÄÖ"}


PARTS = {"train": ["class00", "class03"], "val": ["class01"], "test": ["class02"]}
LISTS = {
    "mini-ImageNet.csv": lambda names: (
        "filename,label\n" + "".join(f"{n}/{i}.png,{n}\n" for n in names for i in (0, 1))
    ),
    "classes.txt": "\r\n".join,
    "images.txt": lambda names: "".join(f"images/{name}/{index}.png\n" for name in names for index in (0, 1)),
    "labelled.txt": lambda names: "".join(f"{name}/{index}.png {name}\n" for name in names for index in (0, 1)),
    "classes.json": json.dumps,
    "easyfsl.json": lambda names: json.dumps({"class_roots": [f"./data/CUB/images/{name}" for name in names]}),
    "chen.json": lambda names: json.dumps({"image_names": [f"/far/{name}/{i}.png" for name in names for i in (0, 1)]}),
}


@pytest.mark.parametrize("layout", [*LISTS, "folders", "column"])
def test_a_benchmark_keeps_its_split_by_class(tmp_path, layout):
    source, images = tmp_path, write_classes(tmp_path / "images", [2] * 4)
    for part, names in PARTS.items():
        if layout in LISTS:
            (tmp_path / part).with_suffix(Path(layout).suffix).write_text(LISTS[layout](names))
        elif layout == "folders":
            for name in names:
                os.renames(images / name, tmp_path / part / name)
        else:
            source = tmp_path / "all.csv"
            rows = "".join(f"{name}/{index}.png,{name},{part}\n" for name in names for index in (0, 1))
            source.write_text((source.read_text() if source.exists() else "image,bird,split\n") + rows)
    splits = load(source)
    assert contents(splits) == [dict.fromkeys(names, 2) for names in PARTS.values()]
    assert splits.is_published and not splits.shares_classes


def test_parts_that_share_classes_hold_images_apart_and_a_copy_stays_in_the_test(tmp_path):
    write_classes(tmp_path / "train", [22, 22])
    write_classes(tmp_path / "val", [5, 5], first_variant=20)  # Two of each class are in train too.
    splits = load(tmp_path)
    assert [list(part.values()) for part in contents(splits)] == [[18, 18], [2, 2], [5, 5]]
    assert set(splits.test.row_identities) == set(load(tmp_path / "val").all.row_identities)
    TrainedOn.of(splits).refuse_overlap(splits.test, splits.shares_classes)
    assert load(tmp_path, train_on_validation=True).train.counts.tolist() == [20, 20]


def test_training_classes_validate_where_a_split_has_no_part_for_that_and_class_counts_pool_it(tmp_path):
    write_classes(tmp_path / "base", [2] * 6)
    write_classes(tmp_path / "novel", [2] * 2, first_label=6)
    train, validation, test = contents(load(tmp_path))
    assert (len(train), len(validation), list(test)) == (4, 2, ["class06", "class07"])
    assert not train.keys() & validation.keys()
    assert [len(part) for part in contents(load(tmp_path, test_classes=3))] == [3, 2, 3]


def test_cub_as_published_keeps_its_test_images(tmp_path):
    write_classes(tmp_path / "images", [3, 3])
    (tmp_path / "images.txt").write_text("".join(f"{i + 1} class0{i // 3}/{i % 3}.png\n" for i in range(6)))
    (tmp_path / "train_test_split.txt").write_text("1 1\n2 0\n3 0\n4 1\n5 1\n6 0\n")
    assert contents(load(tmp_path)) == [{"class00": 1, "class01": 2}, None, {"class00": 2, "class01": 1}]


def write_cifar(folder, images):
    names = sorted([*cifar_fs.VALIDATION_CLASSES, *cifar_fs.TEST_CLASSES, *(f"other{index}" for index in range(64))])
    records = [bytes([0, index % 100]) + image.transpose(2, 0, 1).tobytes() for index, image in enumerate(images)]
    members = {
        "train.bin": records[:100],
        "test.bin": records[100:],
        "fine_label_names.txt": ["\n".join(names).encode()],
    }
    (folder / "cifar_fs").mkdir(exist_ok=True)
    with tarfile.open(folder / "cifar_fs" / "cifar-100-binary.tar.gz", "w:gz", compresslevel=0) as archive:
        for name, pieces in members.items():
            member = tarfile.TarInfo(f"cifar-100-binary/{name}")
            member.size = sum(map(len, pieces))
            archive.addfile(member, io.BytesIO(b"".join(pieces)))


def test_cifar_fs_has_its_published_classes_and_no_image_under_two(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSHOT_JAX_DATA", str(tmp_path))
    monkeypatch.setattr(cifar_fs, "IMAGES_PER_CLASS", 2)
    images = np.random.default_rng(0).integers(0, 256, (200, 32, 32, 3), np.uint8)
    images[101] = images[100]  # A baby, and a beaver.
    write_cifar(tmp_path, images)
    splits = load("cifar_fs", size=32, channels=3)
    assert [(len(part), sum(part.values())) for part in contents(splits)] == [(64, 128), (16, 31), (20, 39)]
    assert splits.test.names[0] == "baby"
    np.testing.assert_array_equal(splits.test.images[splits.test.rows[0]], images[0])
    write_cifar(tmp_path, images[:-1])
    with pytest.raises(UserError, match="not the binary version of CIFAR-100, whole"):
        load("cifar_fs")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSHOT_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "arrays"


DAMAGE = {
    "cut": lambda content: content[:100],
    "emptied": lambda content: b"",
    "zeroed": lambda content: bytes(len(content)),
    "changed": lambda content: content.replace(b"1", b"2"),
    "other": lambda content: b"[]",
}


@pytest.mark.parametrize("suffix", ["bin", "json"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_rebuilt(tmp_path, cache, suffix, damage):
    sound = load(write_classes(tmp_path / "data", [3, 3])).all
    pixels = np.array(sound.images)
    (file,) = cache.glob(f"*/*.{suffix}")
    content, later = DAMAGE[damage](file.read_bytes()), file.stat().st_mtime + 5
    file.unlink()
    file.write_bytes(content)
    os.utime(file, (later, later))
    rebuilt = load(tmp_path / "data").all
    np.testing.assert_array_equal(rebuilt.images, pixels)
    assert (rebuilt.names, rebuilt.digests) == (sound.names, sound.digests)


def test_a_moved_folder_is_not_decoded_again_but_a_renamed_class_is_seen(tmp_path, cache, monkeypatch):
    before = load(write_classes(tmp_path / "here", [2, 2])).all
    with monkeypatch.context() as patch:
        patch.setattr(collection, "read_identified", None)
        np.testing.assert_array_equal(load((tmp_path / "here").rename(tmp_path / "there")).all.images, before.images)
    (tmp_path / "there" / "class01").rename(tmp_path / "there" / "dog")
    assert load(tmp_path / "there").all.names == ["class00", "dog"]


def test_a_stamp_sees_a_folder_renamed_below_its_root_but_not_the_root(tmp_path):
    touch(tmp_path, "here/a/1.png")
    before = stamp(image_files(tmp_path / "here"), tmp_path / "here")
    root = (tmp_path / "here").rename(tmp_path / "there")
    assert stamp(image_files(root), root) == before
    (root / "a").rename(root / "b")
    assert stamp(image_files(root), root) != before


def test_an_old_array_that_cannot_be_deleted_goes_at_the_next_rebuild(cache, monkeypatch):
    def entry(value):
        return cached_image_set(["test"], str(value), lambda: [("a", [np.full((2, 2, 1), value)])]).images.max()

    def as_on_windows(path, missing_ok=False, unlink=Path.unlink):
        if path.suffix == ".bin":
            raise PermissionError("The file is mapped")
        unlink(path, missing_ok)

    assert entry(1) == 1
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", as_on_windows)
        assert entry(2) == 2
    assert entry(3) == 3
    assert len(list(cache.glob("*/*.bin"))) == 1
