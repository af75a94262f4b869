"""One trainer for every system: state, step, loop and checkpoints."""
