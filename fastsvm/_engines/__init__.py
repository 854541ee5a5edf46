"""Who computes kernel values. The solver sees them only through `gram.Gram`."""
