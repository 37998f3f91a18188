"""One HTML file that shows a classifier's examples, its weak spots and its predictions."""
