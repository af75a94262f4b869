"""Puts several runs in one table."""
