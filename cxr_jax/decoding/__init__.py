"""Writes reports: the searches over a decoder's words, and the writers."""
