"""The loop, its step schemes, stopping and restarts. It knows no model and no Numba."""
