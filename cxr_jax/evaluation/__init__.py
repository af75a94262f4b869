"""Strings in, numbers out. Nothing here imports JAX or TensorFlow."""
