"""A trained decoder and features in, text out."""
