"""Exact neighbour search in many dimensions, by comparing blocks of int8 codes.

`quantizer` maps each point to a short code, `filter` rejects the pairs whose codes are too far
apart, and `vectors` applies the neighbour predicate to the rest. docs/embeddings.md proves that
the filter rejects no pair of neighbours.
"""
