"""Gaussian components: covariance structures, floors, priors and their plans for the sweep."""
