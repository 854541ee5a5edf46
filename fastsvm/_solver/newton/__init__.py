"""The Newton methods that finish ill-conditioned problems, and their Cholesky factor."""
