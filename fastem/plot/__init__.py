"""Pictures of a fit. Each function draws on given Matplotlib axes, or new ones, and returns them.

They need the ``plot`` extra.
"""

from fastem.plot.curves import criterion, objective
from fastem.plot.ellipses import pairs, scatter
from fastem.plot.histograms import histogram
from fastem.plot.sequences import states
from fastem.plot.style import colours

__all__ = ["colours", "criterion", "histogram", "objective", "pairs", "scatter", "states"]
