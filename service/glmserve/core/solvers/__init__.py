"""From a design, a response and a family to the coefficients that fit best."""
