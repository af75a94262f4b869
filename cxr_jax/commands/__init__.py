"""One module for each command, with a `run` that takes the command's flags."""
