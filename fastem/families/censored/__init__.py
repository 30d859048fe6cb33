"""Components of one value that may be censored and truncated."""
