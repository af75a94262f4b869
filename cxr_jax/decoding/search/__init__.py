"""Greedy, sampling and beam search. They know a step function, not a model."""
