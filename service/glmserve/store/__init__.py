"""Models and datasets by ID."""
