"""Handles reports as text: their sections, markup, identifiers, tokens and vocabulary."""
