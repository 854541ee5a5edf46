"""Pictures of a model, its reasons, a search and a fit. They need matplotlib, which is the extra ``plot``."""

from fastsvm._plot.boundary import decision_boundary
from fastsvm._plot.charts import convergence, search_heatmap
from fastsvm._plot.explanation import explanation

__all__ = ["convergence", "decision_boundary", "explanation", "search_heatmap"]
