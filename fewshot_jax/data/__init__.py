"""Sources of labelled images, their splits, and episodes drawn from them."""
