"""`python -m fewshot_jax.pictures`."""

import sys

from fewshot_jax.cli.pictures import main

if __name__ == "__main__":
    sys.exit(main())
