"""A module for each command: its `flags`, and a `run` that reads top to bottom."""
