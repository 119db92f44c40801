"""DBSCAN over pairs of neighbors. A *vertex* is a row's rank from 0, in the order of the ids."""
