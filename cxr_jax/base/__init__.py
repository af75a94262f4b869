"""Holds what every other folder needs: messages, storage, plugins and devices."""
