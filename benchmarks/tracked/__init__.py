"""What asv tracks, commit by commit."""
