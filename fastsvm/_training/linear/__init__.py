"""Fits that use the linear solvers: those of the linear estimators, and the start of the linear kernel."""
