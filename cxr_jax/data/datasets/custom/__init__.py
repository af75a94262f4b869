"""Reads a user's own table, whose rows name images and hold reports, labels or both."""
