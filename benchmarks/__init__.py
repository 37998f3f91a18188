"""Speed and memory, beside PyTorch. Run each as `python -m benchmarks.NAME` from the project's folder."""
