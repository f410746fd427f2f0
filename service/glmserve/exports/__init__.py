"""A stored model as something that runs without glmserve. Each format translates one graph."""
