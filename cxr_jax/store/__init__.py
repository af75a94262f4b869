"""Writes and reads run folders and exports, in every format so far."""
