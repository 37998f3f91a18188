"""`python -m fewshot_jax.predict`."""

import sys

from fewshot_jax.cli.predict import main

if __name__ == "__main__":
    sys.exit(main())
