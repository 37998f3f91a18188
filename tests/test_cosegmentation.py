import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image, ImageFilter

from fewshot_jax import CoSegmenter
from fewshot_jax.cli import segment
from fewshot_jax.config import load_config
from fewshot_jax.config.schema import DataConfig
from fewshot_jax.data.coseg import load_groups
from fewshot_jax.errors import UserError
from fewshot_jax.inference.mask_files import mask_names
from fewshot_jax.segmentation.masks import mask_scores, refine
from fewshot_jax.segmentation.scenes import made_up_group
from fewshot_jax.training import train
from tests.helpers import first_state, read_log, snapshot, weights

COLOURS = np.array([[r, g, b] for r in (0, 255) for g in (0, 128, 255) for b in (0, 255)], np.uint8)


def scene(group, variant):
    """A square of the group's colour on grey noise, and its mask."""
    rng = np.random.default_rng([group, variant])
    photo, mask = rng.integers(100, 150, (40, 56, 1), np.uint8).repeat(3, 2), np.zeros((40, 56), bool)
    top, left = rng.integers(4, 16), rng.integers(6, 24)
    mask[top : top + 20, left : left + 26] = True
    photo[mask] = COLOURS[group]
    return photo, mask


def write_groups(folder):
    """Masks are 1-bit, 0/1 and 0/255 in turn."""
    for group in range(12):
        for kind in ("images", "ground_truth"):
            (folder / kind / f"group{group}").mkdir(parents=True)
        for variant in range(3):
            photo, mask = scene(group, variant)
            Image.fromarray(photo).save(folder / "images" / f"group{group}" / f"{variant}.JPG", quality=95)
            stored = [mask, np.uint8(mask), np.uint8(mask) * 255][variant]
            Image.fromarray(stored).save(folder / "ground_truth" / f"group{group}" / f"{variant}.png")
    return folder


def small_config(source, **settings):
    """Patches are compared by colour too, so that telling unseen colours apart does not rest on the encoder's luck."""
    data = {"data.source": source, "data.size": 56, "data.channels": 3, "eval.episodes": 20}
    model = {"model.encoder": "conv4", "model.depth": 1, "model.width": 12, "model.attention": False}
    parts = {"model.pooling": "plain", "cosegment.appearance": True}
    steps = {"train.steps": 150, "train.learning_rate": 0.01}
    return load_config("coseg_icoseg_adaptive_triplet", data | model | parts | steps | settings)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coseg")
    train(small_config(write_groups(folder / "data")), folder / "run")
    return folder / "run"


def test_masks_of_each_kind_read_alike(tmp_path):
    groups = load_groups(DataConfig(channels=3, source=str(write_groups(tmp_path))), 4).all
    for variant in range(3):
        np.testing.assert_array_equal(groups.mask(variant), scene(0, variant)[1])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "group3/1.png is missing"),
        (Image.new("1", (9, 8)).save, "group3/1.png is 9×8, but its photo is 56×40"),
    ],
)
def test_a_missing_or_misfit_mask_is_named(tmp_path, spoil, message):
    spoil(write_groups(tmp_path) / "ground_truth" / "group3" / "1.png")
    with pytest.raises(UserError, match=message):
        load_groups(DataConfig(channels=3, source=str(tmp_path)), 4)


def test_linked_folders_are_read_and_images_per_class_limits_training_alone(tmp_path):
    write_groups(tmp_path / "real")
    (tmp_path / "linked").mkdir()
    for kind in ("images", "ground_truth"):
        (tmp_path / "linked" / kind).symlink_to(tmp_path / "real" / kind)
    splits = load_groups(DataConfig(channels=3, source=str(tmp_path / "linked"), images_per_class=2), 4)
    assert (splits.train.counts.tolist(), splits.test.counts.tolist()) == ([2] * 4, [3] * 4)


def test_a_photo_in_both_a_training_and_a_test_group_is_refused(tmp_path):
    config = small_config(write_groups(tmp_path / "data"))
    splits = load_groups(config.data, 4)
    trained_on, tested = (tmp_path / "data/images" / each.groups[0] / "0.JPG" for each in (splits.train, splits.test))
    shutil.copy(trained_on, tested)
    with pytest.raises(UserError, match="trained on 1 of the images"):
        train(config, tmp_path / "run")


def test_made_up_scenes_hold_only_training_subjects_and_mark_just_their_own(tmp_path):
    real = load_groups(DataConfig(channels=3, source=str(write_groups(tmp_path))), 4).train
    own = [int(name.rpartition("group")[2]) for name in real.names]
    pasted = 0
    for number in range(12):
        scenes, again = made_up_group(number, real), made_up_group(number, real)
        assert scenes == again and scenes[0] != scenes[1]
        # Without the edges, which are blurred.
        insides = [
            np.asarray(photo)[np.asarray(mask.filter(ImageFilter.MinFilter(9))) == 255] for photo, mask in scenes
        ]
        misfits = [np.abs(np.median(inside, 0) - COLOURS).max(1) for inside in insides]
        if misfits[0].min() < 4:  # Cut out of a real group, and not drawn.
            pasted += 1
            assert misfits[0].argmin() == misfits[1].argmin() and misfits[0].argmin() in own
            assert all(np.abs(inside.mean(0) - COLOURS[misfits[0].argmin()]).max() < 20 for inside in insides)
    assert 3 <= pasted <= 10


def test_mask_scores_are_those_of_their_definitions():
    predicted, truth = np.array([[1, 1, 1, 0, 0]], bool), np.array([[0, 0, 1, 1, 0]], bool)
    assert mask_scores(predicted, truth) == {"jaccard": 1 / 4, "precision": 1 / 3, "pixel_accuracy": 2 / 5}
    assert mask_scores(~truth & truth, truth)["precision"] == 0


def test_refinement_moves_a_coarse_edge_to_the_photos_own():
    rows, columns = np.indices((112, 112))
    disc = np.hypot(rows - 50, columns - 61) < 22
    coarse = disc.reshape(8, 14, 8, 14).mean((1, 3)) > 0.5
    refined = np.asarray(refine(np.float32(coarse.ravel()), np.uint8(disc[..., None] * [200, 0, 0]))) > 0.5
    assert (
        mask_scores(refined, disc)["jaccard"] > mask_scores(coarse.repeat(14, 0).repeat(14, 1), disc)["jaccard"] + 0.1
    )


def test_no_two_photos_share_a_mask_name():
    photos = [Path(name) for name in ("a.jpg", "A.png", "a.jpg.tiff", "b.jpg", "sub/b.jpg")]
    assert [str(name) for name in mask_names(photos)] == ["a.jpg.2.png", "A.png.png", "a.jpg.png", "b.png", "sub/b.png"]


@pytest.mark.slow
def test_it_trains_end_to_end_with_a_small_encoder(trained):
    assert json.loads((trained / "result.json").read_text())["jaccard"] > 0.75
    initial = first_state(load_config(trained / "config.yaml"), np.zeros((1, 56, 56, 4), np.uint8))
    for part in ("encoder", "objects", "decoder", "metric", "decision"):
        before, after = (jax.tree.leaves(each["params"][part])[-1] for each in (initial.variables, weights(trained)))
        assert np.abs(after - before).max() > 0.01


@pytest.mark.slow
def test_the_command_writes_upright_masks_and_leaves_its_inputs(trained, tmp_path, capsys):
    photos, exif = tmp_path / "photos", Image.Exif()
    photos.mkdir()
    exif[0x0112] = 6
    Image.fromarray(scene(1, 7)[0]).rotate(90, expand=True).save(photos / "turned.jpg", exif=exif)
    Image.fromarray(scene(1, 7)[0]).resize((112, 80)).save(photos / "large.png")
    before, arguments = snapshot(photos), [str(photos), "--model", str(trained), "--cutouts", "--out"]
    assert segment.main([*arguments, str(photos)]) == 2
    for _ in range(2):  # The second time, the first time's masks lie among the photos.
        assert segment.main([*arguments, str(photos / "masks")]) == 0
    assert before.items() < snapshot(photos).items()
    assert {each.name for each in (photos / "masks").iterdir()} == {
        "turned.png",
        "large.png",
        "overlays.jpg",
        "cutouts",
    }
    mask = np.asarray(Image.open(photos / "masks" / "turned.png"))
    assert mask_scores(mask == 255, scene(1, 7)[1])["jaccard"] > 0.6
    np.testing.assert_array_equal(np.asarray(Image.open(photos / "masks" / "cutouts" / "turned.png"))[..., 3], mask)
    assert Image.open(photos / "masks" / "large.png").size == (112, 80)
    with pytest.raises(UserError, match="from 2 to"):
        CoSegmenter(trained).segment([photos / "large.png"])


def write_scenes(folder, group, count=2):
    folder.mkdir(exist_ok=True)
    for variant in range(count):
        Image.fromarray(scene(group, variant)[0]).save(folder / f"{group}_{variant}.png")
    return folder


@pytest.mark.slow
def test_the_command_replaces_only_its_own_masks_unless_told(trained, tmp_path, capsys):
    photos, out = write_scenes(tmp_path / "photos", 1), tmp_path / "out"
    arguments = [str(photos), "--model", str(trained), "--out", str(out)]
    assert segment.main(arguments) == 0
    Image.new("L", (56, 40), 255).save(out / "1_1.png")  # Corrected by hand.
    before = snapshot(out)
    assert segment.main(arguments) == 2
    assert "1_1.png would be overwritten" in capsys.readouterr().err and snapshot(out) == before
    example = ["--example", str(photos / "1_0.png"), str(out / "1_0.png")]
    assert segment.main([*arguments, *example, "--overwrite"]) == 2 and snapshot(out) == before
    assert segment.main([*arguments, "--overwrite"]) == 0 and snapshot(out) != before


@pytest.mark.slow
def test_a_damaged_photo_is_named_and_the_others_go_on(trained, tmp_path, capsys):
    photos = write_scenes(tmp_path / "photos", 1)
    (photos / "0.jpg").write_bytes(b"cut short")
    assert segment.main([str(photos), "--model", str(trained), "--out", str(tmp_path / "out")]) == 1
    assert "0.jpg is not an image" in capsys.readouterr().err
    for variant in range(2):
        mask = np.asarray(Image.open(tmp_path / "out" / f"1_{variant}.png"))
        assert mask_scores(mask == 255, scene(1, variant)[1])["jaccard"] > 0.6
    with pytest.raises(UserError, match=r"0\.jpg"):
        CoSegmenter(trained).segment(sorted(photos.iterdir()))


@pytest.mark.slow
def test_two_subjects_are_told_apart_and_a_stranger_gets_no_mask(trained, tmp_path, capsys):
    for group, count in ((1, 2), (6, 3), (4, 1)):
        photos = write_scenes(tmp_path / "photos", group, count)
    assert segment.main([str(photos), "--model", str(trained), "--out", str(tmp_path / "out")]) == 0
    summary, *lines, _ = capsys.readouterr().out.splitlines()
    assert summary == "The folder holds 2 subjects, in 3 and 2 photos."
    expected = ["subject 2"] * 2 + ["no common object"] + ["subject 1"] * 3
    assert all(words in line for words, line in zip(expected, lines, strict=True))
    assert not np.asarray(Image.open(tmp_path / "out" / "4_0.png")).any()


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [True, False], ids=["frozen", "trained"])
def test_every_part_trains(frozen, tiny_dinov2, tmp_path):
    settings = {"cosegment.examples": True, "cosegment.close_up": True, "train.steps": 60, "train.log_every": 20}
    settings |= {"cosegment.scenes": 2}
    if frozen:
        settings |= {"model.encoder": tiny_dinov2, "model.attention": True, "model.pooling": "antialiased"}
    result = train(small_config(write_groups(tmp_path / "data"), **settings), tmp_path / "run")
    first, *_, last = read_log(tmp_path / "run")
    assert all(last[f"{part}_loss"] < 0.8 * first[f"{part}_loss"] for part in ("mask", "example", "close_up", "edge"))
    assert result["jaccard"] > 0.7


@pytest.mark.slow
def test_a_run_with_the_ready_models_name_keeps_its_own_precision(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "coseg")
    arguments = [str(write_scenes(tmp_path / "photos", 1)), "--out", "masks"]
    assert segment.main(arguments) == 0
    assert segment.main([*arguments, "--precision", "int8"]) == 2
    assert "model.precision=int8 would do nothing" in capsys.readouterr().err
