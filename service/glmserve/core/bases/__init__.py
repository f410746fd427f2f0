"""Basis functions. Each file holds a spec (what a request asks for) and the plain data learned from it."""
