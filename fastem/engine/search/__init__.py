"""From data to the best run: starts, moves out of poor optima, and the climb to all rows."""

from fastem.engine.search.explorer import Evident, Explorer, Start
from fastem.engine.search.search import Search

__all__ = ["Evident", "Explorer", "Search", "Start"]
