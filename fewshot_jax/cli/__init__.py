"""The commands: their arguments, and how their results are printed."""
