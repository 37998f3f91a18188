"""`python -m fewshot_jax.reproduce`."""

import sys

from fewshot_jax.cli.reproduce import main

if __name__ == "__main__":
    sys.exit(main())
