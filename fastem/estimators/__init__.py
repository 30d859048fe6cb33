"""scikit-learn classes. They validate, assemble a model and expose its attributes."""
