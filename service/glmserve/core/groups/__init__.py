"""Models with an effect for each level of some groupings: absorbed, or random."""
