"""One reader a source, with all that is particular to it; and splits."""
