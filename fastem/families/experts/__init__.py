"""Linear regressions as components, under constant weights or a softmax gate."""
