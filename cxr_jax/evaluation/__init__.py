"""Scores reports and probabilities beside controls. Nothing here imports JAX or TensorFlow."""
