"""Sequential minimal optimisation, and the working sets that it runs on."""
