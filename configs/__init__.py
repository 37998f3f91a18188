"""The presets, installed as `fewshot_jax.presets`."""

from pathlib import Path


def preset_paths() -> dict[str, Path]:
    """Each preset's file, by its name."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
