"""Reads a file into pixels, sorts a folder into studies, and guards against what is no chest."""
