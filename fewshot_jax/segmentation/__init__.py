"""Co-segmentation: its network, its loss, and its masks."""
