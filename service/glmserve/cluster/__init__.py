"""Sums over a design's blocks, on a Dask cluster that shares the data folder."""
