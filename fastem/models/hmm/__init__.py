"""Hidden Markov models: a chain over the components of any family."""
