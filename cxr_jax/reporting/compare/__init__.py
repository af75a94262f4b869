"""One table of several runs."""
