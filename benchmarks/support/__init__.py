"""The data, measurements and reports that the benchmarks share."""
