"""The one quadratic programme, its optimality conditions, and the formulations that reduce to it."""
