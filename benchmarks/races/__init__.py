"""fastsvm against its peers, and the default search against the full grid."""
