"""Compiling, SIMD vectors, threads and facts about the machine."""
