"""The pictures of `fastsvm.plot`. Matplotlib is imported only when one is drawn."""
