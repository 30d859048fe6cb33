"""Mixtures of many components: the start, the moves and the steps that scale to them."""
