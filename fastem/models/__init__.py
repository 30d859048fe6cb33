"""How components combine into a model, and where a fit starts."""
