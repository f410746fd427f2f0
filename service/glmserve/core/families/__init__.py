"""Families and links. They turn (η, y, k) into score, weight and deviance, and know nothing of matrices."""
