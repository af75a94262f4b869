"""Reads a user's table as rows, however it was saved."""
