"""From a design, a response and a family to the weights that fit best."""
