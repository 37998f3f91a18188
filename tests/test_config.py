import pytest
from fewshot_jax.presets import preset_paths

from fewshot_jax.config import Config, load_config, parse_overrides, to_yaml, updated
from fewshot_jax.config.schema import ModelConfig
from fewshot_jax.config.usage import idle_settings
from fewshot_jax.errors import UserError
from fewshot_jax.training import train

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
        ("ridge: {penalty: .inf}", "ridge.penalty cannot be inf"),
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


@pytest.mark.parametrize("name", ["2024_01", "007", "1e3", "true", "2024-13-45", "1.10", "0x1F"])
def test_a_folders_name_stays_as_it_was_typed(tmp_path, name):
    config = load(tmp_path, f"data: {{source: {name}}}")
    assert config.data.source == name == load(tmp_path, to_yaml(config).decode()).data.source
    assert parse_overrides([f"data.source={name}"]) == {"data.source": name}


def test_a_key_in_two_spellings_and_a_false_date_are_named(tmp_path):
    with pytest.raises(UserError, match=r"data\.size is given twice"):
        load(tmp_path, "data.size: 16\ndata: {size: 20}")
    with pytest.raises(UserError, match="seed cannot be '2024-13-45'"):
        load_config("quickstart", parse_overrides(["seed=2024-13-45"]))


def test_a_training_episode_takes_from_the_task_what_it_does_not_give():
    episode = load_config("rcn_omniglot_20way_5shot", {"train.episode.queries": 3}).training_episode
    assert (episode.ways, episode.shots, episode.queries) == (20, 5, 3)


def test_an_encoders_input_is_the_same_however_the_config_is_made():
    encoder = {"model.encoder": "dinov2-small"}
    for config in (Config(model=ModelConfig(encoder="dinov2-small")), updated(Config(), encoder)):
        assert (config.data.size, config.data.channels, config.data.pad) == (224, 3, True)
    assert updated(updated(Config(), {"data.size": 56}), encoder).data.size == 56
    assert updated(updated(Config(), encoder), {"model.encoder": "conv4"}) == Config()


@pytest.mark.parametrize(
    ("preset", "key", "value", "reason"),
    [
        ("quickstart", "model.embedding", 32, "compares maps"),
        ("quickstart", "model.metric", "cosine", "do not read it"),
        ("quickstart", "model.depth", 3, "the encoder conv4 do not read it"),
        ("quickstart", "loss.margin", 0.5, "do not read it"),
        ("quickstart", "loss.delta", 0.5, "loss.compare=softmax"),
        ("quickstart", "triplet.mining", "hard", "triplet.weight is 0"),
        ("quickstart", "tim.steps", 7, "the head compare"),
        ("quickstart", "augment.colour", 0.4, "grey images"),
        ("fast_omniglot", "model.hidden", 3, "the head prototype"),
        ("best_omniglot", "train.validate_every", 7, "nothing to validate on"),
        ("triplet_fashion_mnist", "triplet.beta", 1, "fixes the margin"),
        ("triplet_fashion_mnist", "triplet.weight", 2, "only one"),
        ("triplet_fashion_mnist", "model.blur_size", 5, "does not blur"),
        ("dinov2_triplet", "model.attention", False, "do not read it"),
        ("dinov2_triplet", "augment.mirror", True, "computed once"),
        ("coseg_icoseg", "head", "ridge", "do not read it"),
        ("coseg_icoseg", "transductive", True, "do not read it"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused_with_the_reason(tmp_path, preset, key, value, reason):
    with pytest.raises(UserError, match=f"{key}=.* would do nothing, since .*{reason}"):
        train(load_config(preset, {key: value}), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_what_an_override_leaves_idle_in_a_file_is_dropped_and_what_never_worked_is_not(tmp_path):
    config = load_config("quickstart", {"method": "prototype"})
    assert (config.model.hidden, config.model.width, idle_settings(config)) == (8, 32, {})
    (tmp_path / "my.yaml").write_text("model: {embedding: 32}")
    assert list(idle_settings(load_config(tmp_path / "my.yaml", {"seed": 1}))) == ["model.embedding"]
