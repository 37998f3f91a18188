"""How models are tested: protocols, their metrics, and the result."""
