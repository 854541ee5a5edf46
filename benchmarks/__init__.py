"""Benchmarks for fastsvm. README.md in this folder says how to run each."""
