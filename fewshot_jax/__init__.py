"""Few-shot image learning on JAX and Flax."""
