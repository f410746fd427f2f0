"""Quantities that a fit implies, each with its error by the delta method."""
