import pytest

from fewshot_jax.config import Config, load_config, parse_overrides, preset_paths, to_yaml
from fewshot_jax.config.usage import idle_settings
from fewshot_jax.errors import UserError

CLEAN = "data:\n  source: café\ntrain:\n  steps: 100000\n  learning_rate: 0.001\n"


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "my.yaml").write_bytes(text.encode(encoding))
    return load_config(tmp_path / "my.yaml")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace("0.001", "1e-3").replace("100000", "100_000"), "utf-8"),
        (CLEAN.replace("100000", "1e5") + "model:\n  # width: 32\n", "utf-8"),
        ("data.source: café\ntrain.steps: 100000", "utf-8"),
    ],
)
def test_configs_as_people_save_them_read_like_the_clean_one(tmp_path, text, encoding):
    config = load(tmp_path, text, encoding)
    assert config == load(tmp_path, CLEAN)
    assert (config.data.source, config.train.steps, config.train.learning_rate) == ("café", 100_000, 0.001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  step: 5\n", r"Unknown setting train.step\. The nearest is train.steps"),
        ("trian:\n  steps: 5\n", "The nearest is train"),
        ("learning_rate: 0.1\n", "The nearest is train.learning_rate"),
        ("episode:\n  ways: 1\n", "episode.ways cannot be 1: it must be greater than or equal to 2"),
        ("train:\n  learning_rate: .nan\n", "train.learning_rate cannot be nan"),
        ("model:\n  pooling: blurred\n", "'antialiased' or 'plain'"),
        ("seed: 1\nseed: 2\n", 'line 2: found duplicate key "seed"'),
        ("seed: 1\ntrain:\n\tsteps: 5\n", "line 3: a tab"),
        ("", "must hold settings"),
        ("#" * 200_000, "too large"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, text)


def test_overrides_are_typed_and_paths_stay_text():
    arguments = ["train.steps=3_000", "train.clip_norm=null", "transductive=true", "data.source=a: #b"]
    config = load_config("quickstart", parse_overrides(arguments))
    assert (config.train.steps, config.train.clip_norm, config.transductive) == (3000, None, True)
    assert config.data.source == "a: #b"
    with pytest.raises(UserError, match="key=value"):
        parse_overrides(["train.steps"])


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load(tmp_path, "seed: 7") == load_config("~/my.yaml") == Config(seed=7)


def test_a_dinov2_encoder_defaults_to_colour_photos():
    data = load_config("rcn_omniglot_5way_1shot", {"model.encoder": "dinov2-small"}).data
    assert (data.size, data.channels) == (224, 3)


@pytest.mark.parametrize("name", list(preset_paths()))
def test_each_preset_builds_survives_saving_and_opens_with_its_command(name, tmp_path):
    config = load_config(name)
    assert load(tmp_path, to_yaml(config).decode()) == config == load_config(f"configs/{name}.yaml")
    assert idle_settings(config) == {}
    header = [line for line in preset_paths()[name].read_text().splitlines() if line.startswith("#")]
    assert f"--config {name}" in header[1]
