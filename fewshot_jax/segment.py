"""`python -m fewshot_jax.segment`."""

import sys

from fewshot_jax.cli.segment import main

if __name__ == "__main__":
    sys.exit(main())
