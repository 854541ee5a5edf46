"""Cross-validation and permutation tests, whose small fits share their kernel values."""
