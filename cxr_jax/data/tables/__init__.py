"""A user's table, however it was saved, as rows."""
