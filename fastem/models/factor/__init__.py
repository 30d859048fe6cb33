"""Factor analysis and probabilistic PCA: x = mean + W·z + noise, with z ~ N(0, I)."""
