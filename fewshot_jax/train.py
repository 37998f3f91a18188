"""`python -m fewshot_jax.train`."""

import sys

from fewshot_jax.cli.train import main

if __name__ == "__main__":
    sys.exit(main())
