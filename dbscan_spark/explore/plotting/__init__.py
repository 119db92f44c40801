"""Figures of a clustering."""
