"""Plots, attention figures and the run's page."""
