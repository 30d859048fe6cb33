"""What one component is. Mixtures and hidden Markov models share these."""
