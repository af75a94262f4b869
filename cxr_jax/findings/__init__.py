"""Reads what a report asserts: the names of findings, the labelers, and contradictions."""
