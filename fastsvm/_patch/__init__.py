"""Makes scikit-learn's own SVM classes run on our solvers."""
