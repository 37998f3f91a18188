"""The presets, installed as `fewshot_jax.presets`."""
