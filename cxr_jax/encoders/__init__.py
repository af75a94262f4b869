"""Turns pixels into features. Each family of networks has a file in `families`."""
