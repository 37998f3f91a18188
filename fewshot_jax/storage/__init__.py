"""The stored formats, their migrations, and the rule for writing outputs."""
