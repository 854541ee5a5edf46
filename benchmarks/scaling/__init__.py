"""How a fit grows with rows, threads and workers, and how it does on a disk or a GPU."""
