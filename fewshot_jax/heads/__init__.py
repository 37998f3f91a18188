"""Heads learn classes from the features of examples, and score queries."""
