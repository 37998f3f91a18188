"""What commands print and leave behind, and names in errors and plots."""

import io
import os
import subprocess
import sys
import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from fewshot_jax import command
from fewshot_jax.console import console, progress_bar
from fewshot_jax.errors import Interrupted, TrainingError, UserError, printable
from fewshot_jax.files import trim_folder
from fewshot_jax.plots.figures import panels
from fewshot_jax.plots.sheet import Cell, save_sheet, thumbnail

NAME, ESCAPED = "\x1b[31m\n\u202e\udcff", r"\x1b[31m\n\u202e\udcff"
IN_NO_FONT = "\U0010fff0", "\U0010fff1"


def run(work, *words):
    return command.run(command.new_parser("test", None), work, words)


@pytest.mark.parametrize(
    ("error", "status"),
    [(UserError(NAME), 2), (TrainingError(NAME), 1), (Interrupted(NAME, 15), 143), (OSError(2, "Gone", NAME), 2)],
    ids=lambda value: type(value).__name__,
)
def test_a_name_in_an_error_stays_text(capsys, error, status):
    def fail(_):
        raise error

    assert run(fail) == status
    message = capsys.readouterr().err
    assert ESCAPED in message and message[:-1].isprintable() and str(error).isprintable()


def test_a_name_in_a_note_a_warning_a_bar_or_a_wrong_argument_stays_text(capsys):
    def work(_):
        console.print(NAME)
        warnings.warn(NAME, stacklevel=1)
        bar = progress_bar()
        bar.add_task(NAME)
        console.print(bar.get_renderable())

    run(work)
    with pytest.raises(SystemExit):
        run(work, NAME)
    assert capsys.readouterr().err.count(ESCAPED) == 4


def test_ordinary_names_are_left_as_they_are():
    name = "Screenshot at 9.41\u202fAM 猫\u3000می\u200cخ.png"
    assert printable(name) == name


def test_a_label_that_the_outputs_encoding_lacks_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    assert run(lambda _: print("é猫", end="")) == 0
    assert written.getvalue() == b"\xe9\\u732b"


def test_a_tilde_that_names_no_user_is_part_of_the_name():
    assert command.user_path("~no-such-user/x").parts == ("~no-such-user", "x")
    assert command.user_path("~/x").is_absolute()


@pytest.mark.parametrize("library", [np, jnp])
def test_running_out_of_memory_gets_one_message(capsys, library):
    assert run(lambda _: int(library.ones((2**23, 2**23))[1, 1])) == 2
    assert capsys.readouterr().err.startswith("error: There is not enough memory")
    with pytest.raises(ZeroDivisionError):
        run(lambda _: 1 // 0)


def test_a_cache_loses_its_least_recently_used_files(tmp_path):
    for name, (read, written) in {"old": (1, 1), "read": (9, 0), "new": (5, 5)}.items():
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (read, written))
    trim_folder(tmp_path, 25)
    assert {file.name for file in tmp_path.iterdir()} == {"read", "new"}


@pytest.mark.slow
def test_compiled_programs_are_cached_mended_and_limited(tmp_path):
    def compile_one(limit):
        code = f"""
from fewshot_jax import command
def work(_):
    import jax
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.jit(lambda x: x + 1)(1.0)
command._MOST_COMPILED_BYTES = {limit}
command.run(command.new_parser("test", None), work, [])
"""
        environment = os.environ | {"FEWSHOT_JAX_CACHE": str(tmp_path)}
        assert subprocess.check_output([sys.executable, "-c", code], env=environment, stderr=subprocess.STDOUT) == b""
        return list((tmp_path / "compiled").iterdir())

    (entry,) = compile_one(10**6)
    entry.write_bytes(entry.read_bytes()[:20])
    assert compile_one(10**6) == [entry] and entry.stat().st_size > 20
    assert compile_one(10) == []


@pytest.mark.filterwarnings("error")  # Matplotlib warns of each glyph that it cannot draw.
def test_any_name_is_drawn_in_a_plot(tmp_path):
    names = ["_first", "$\\frac{$", "a\x1b\udcff", "猫" + IN_NO_FONT[0], "long" * 60]
    with panels(tmp_path / "plot.png", 1, 1, (8, 6)) as ((axes,),):
        axes.plot([0, 1])
        for name in names[:4]:
            axes.plot([0, 1], label=name)
        axes.set(title=names[2], xlabel=names[3])
        axes.set_yticks(range(5), names)
        legend = axes.legend()
    drawn = [text.get_text() for text in legend.get_texts()]
    assert drawn[:3] == ["_first", "$\\frac{$", r"a\x1b\udcff"] and drawn[3].endswith(r"\U0010fff0")
    assert [label.get_text() for label in axes.get_yticklabels()][:4] == drawn


def test_names_that_no_font_has_differ_on_a_sheet(tmp_path):
    def drawn(caption):
        save_sheet(tmp_path / "sheet.png", [Cell([thumbnail(Image.new("L", (4, 4)))], caption)])
        return Image.open(tmp_path / "sheet.png").tobytes()

    assert drawn(IN_NO_FONT[0]) != drawn(IN_NO_FONT[1])
