import io
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from fewshot_jax.errors import UserError
from fewshot_jax.files import write_whole
from fewshot_jax.storage.outputs import check_outputs, fingerprint, is_own, refuse_changed, updating, write_output

STORED = Path(__file__).parent / "stored"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def picture(form, shade=0):
    stream = io.BytesIO()
    Image.new("L", (8, 8), shade).save(stream, form)
    return stream.getvalue()


SAMPLES = [
    ("a.png", "mask", picture("PNG"), picture("PNG", 9)),
    ("a.JPG", "sheet", picture("JPEG"), picture("JPEG", 90)),
    ("a.jax", "export", b"first", b"second"),
    ("a.onnx", "onnx", b"\x08\x09", b"\x08\x0a"),
    ("a.jax.json", "description", b'{"size": 1}', b'{"size": 2}'),
    ("list.json", "table", b"[1]", b"[2]"),
    ("a.html", "page", b"<p>fewshot_jax page 1</p>", b"<p>2</p>"),
    ("a.md", "table", b"|1|\n", b"|2|\n"),
    ("a.tex", "table", b"1 \\\\\n", b"2 \\\\\n"),
    ("a.csv", "table", b"1\n", b"2\n"),
    ("photo.png", "copy", picture("PNG"), picture("PNG", 9)),
]


@pytest.mark.parametrize(("name", "kind", "first", "second"), SAMPLES, ids=[each[0] for each in SAMPLES])
def test_only_an_unchanged_output_of_the_same_kind_is_replaced(tmp_path, name, kind, first, second):
    path = tmp_path / "out" / name
    write_output(path, kind, first)
    path = path.parent.rename(tmp_path / "moved") / name
    before = path.read_bytes()
    with pytest.raises(UserError, match="--overwrite"):
        write_output(path, "plot", second)
    write_output(path, kind, second)
    assert path.read_bytes() != before

    for users in (path.read_bytes() + b" ", second + b"mine"):
        path.write_bytes(users)
        with pytest.raises(UserError, match=name):
            write_output(path, kind, first)
        assert path.read_bytes() == users
    write_output(path, kind, first, overwrite=True)
    assert path.read_bytes() == before


def test_marked_files_read_as_before(tmp_path):
    for name, form in (("a.png", "PNG"), ("a.jpg", "JPEG")):
        write_output(tmp_path / name, "mask", picture(form, 128))
        Image.open(tmp_path / name).verify()
        assert (np.asarray(Image.open(tmp_path / name)) == 128).all()
    write_output(tmp_path / "a.json", "description", b'{"size": 1}')
    assert json.loads((tmp_path / "a.json").read_bytes())["size"] == 1
    write_output(tmp_path / "a", "export", bytes(jax.export.export(jax.jit(lambda x: x + 1))(1.0).serialize()))
    assert jax.export.deserialize(bytearray((tmp_path / "a").read_bytes())).call(2.0) == 3
    assert names(tmp_path) == ["a", "a.jpg", "a.json", "a.png"]


def test_a_marked_onnx_file_is_valid(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> f (float x) => (float y) {y = Neg(x)}')
    write_output(tmp_path / "a.onnx", "onnx", model.SerializeToString())
    onnx.checker.check_model(tmp_path / "a.onnx")
    assert onnx.load(tmp_path / "a.onnx").graph == model.graph


def test_a_mask_retouched_by_an_editor_that_keeps_text_is_the_users(tmp_path):
    from PIL.PngImagePlugin import PngInfo

    write_output(path := tmp_path / "a.png", "mask", picture("PNG"))
    with Image.open(path) as mask:
        kept = PngInfo()
        kept.add_text("Software", mask.text["Software"])
        mask.putpixel((0, 0), 255)
        mask.save(path, pnginfo=kept)
    assert not is_own(path, "mask")


@pytest.mark.parametrize("version", ["format1", "format2"])
def test_released_files_are_ours_as_their_own_kind(version):
    classifier, model = STORED / version / "classifier.safetensors", STORED / version / "run" / "model.safetensors"
    assert [is_own(path, kind) for path in (classifier, model) for kind in ("classifier", "model")] == [1, 0, 0, 1]
    assert not is_own(Path(__file__), "classifier")


def test_inputs_and_folders_are_kept_even_when_told_to_overwrite(tmp_path):
    write_output(tmp_path / "a.png", "sheet", picture("PNG"))
    (tmp_path / "link.png").symlink_to("a.png")
    with pytest.raises(UserError, match="one of the inputs"):
        check_outputs([(tmp_path / "link.png", "sheet")], overwrite=True, inputs=[tmp_path / "a.png"])
    with pytest.raises(UserError, match="a folder"):
        check_outputs([(tmp_path, "sheet")], overwrite=True)
    with pytest.raises(UserError, match="not a writable folder"):
        check_outputs([(tmp_path / "a.png" / "b.png", "sheet")], overwrite=True)


def test_a_link_and_a_private_mode_outlast_a_write(tmp_path):
    (tmp_path / "a.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("a.csv")
    write_output(tmp_path / "link.csv", "table", b"1")
    assert (tmp_path / "a.csv").read_bytes() == b"1"
    assert (tmp_path / "a.csv").stat().st_mode & 0o777 == 0o600


def test_no_update_is_lost_and_no_lock_is_left(tmp_path):
    write_whole(path := tmp_path / "count", b"0")
    together = threading.Barrier(4)

    def add(_):
        together.wait()
        for _ in range(10):
            with updating(path), updating(path):
                write_whole(path, b"%d" % (int(path.read_bytes()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(4)))
    assert path.read_bytes() == b"40"
    assert names(tmp_path) == ["count"]


def test_writing_back_over_anothers_change_is_refused(tmp_path):
    write_whole(path := tmp_path / "a", b"0")
    refuse_changed(path, seen := fingerprint(path))
    write_whole(path, b"1")
    with pytest.raises(UserError, match="has changed since it was loaded"):
        refuse_changed(path, seen)


def test_the_next_write_removes_what_a_killed_one_left(tmp_path):
    killed = "import os, sys, pathlib, fewshot_jax.files as f\nwith f.replacing(pathlib.Path(sys.argv[1])): os._exit(9)"
    subprocess.run([sys.executable, "-c", killed, tmp_path / "a"], check=False)
    assert len(names(tmp_path)) == 1
    kept = ["a", ".mine.partial", f".{'0' * 32}-00000000-1.partial"]  # The last is another host's, being written.
    for name in (*kept[1:], f".{'1' * 32}.partial"):
        (tmp_path / name).touch()
    for name in (".mine.partial", f".{'1' * 32}.partial"):
        os.utime(tmp_path / name, (0, 0))
    write_whole(tmp_path / "a", b"1")
    assert names(tmp_path) == sorted(kept)
