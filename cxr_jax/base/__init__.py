"""Holds what every other folder needs: errors, the console, storage, plugins and devices."""
