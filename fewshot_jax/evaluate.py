"""`python -m fewshot_jax.evaluate`."""

import sys

from fewshot_jax.cli.evaluate import main

if __name__ == "__main__":
    sys.exit(main())
