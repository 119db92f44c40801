"""DBSCAN on the points that one process holds, without ever listing neighbour pairs."""
