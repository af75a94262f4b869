"""A file in, pixels out; a folder in, a user's studies out."""
