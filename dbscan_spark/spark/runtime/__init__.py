"""Spark mechanisms that do not depend on the algorithm."""
