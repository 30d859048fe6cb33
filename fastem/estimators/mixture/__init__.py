"""What all mixture estimators share. A new one names its family and its attributes."""
