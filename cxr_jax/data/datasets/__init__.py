"""Reads studies from the public datasets and from a user's own table."""
