"""Each writer turns what a system sees in a study into a `Prediction`."""
