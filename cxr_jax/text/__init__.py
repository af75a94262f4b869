"""Protocols and vocabulary: from reports to tokens and back."""
