"""Pictures of a model, a search and a fit. They need matplotlib, which is the extra ``plot``."""

from fastsvm._plot.boundary import decision_boundary
from fastsvm._plot.charts import convergence, search_heatmap

__all__ = ["convergence", "decision_boundary", "search_heatmap"]
