"""The fit of the local classes: a global model of a sample, and a correction to it in each cell."""
