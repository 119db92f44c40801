"""The user's columns as coordinates, weights, times and group keys."""
