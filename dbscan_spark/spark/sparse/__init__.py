"""DBSCAN on sparse ML Vectors: find neighbors in each pair of tiles, and cluster that graph."""
