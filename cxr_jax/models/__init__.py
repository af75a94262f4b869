"""Flax modules: image encoders, the captioner and its decoders."""
