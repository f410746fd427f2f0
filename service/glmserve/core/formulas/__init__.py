"""R-style formulas, read into basis specs with the expression grammar."""
