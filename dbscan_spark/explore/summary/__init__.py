"""One row for each cluster."""
