"""DBSCAN over tiles, in NumPy. Threads and Spark tasks run the same functions.

docs/architecture.md defines the terms and argues why the result is exact for any tiling.
"""
