"""From a solution to what users read: coefficients, statistics and predictions."""
