"""All else is in setup.cfg, which cannot both find the packages and add the presets' folder to them."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["fewshot_jax", "fewshot_jax.*"]), "fewshot_jax.presets"])
