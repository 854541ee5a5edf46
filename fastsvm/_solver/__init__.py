"""The one quadratic programme behind every estimator, and its solver."""
