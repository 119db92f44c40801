"""Choosing eps."""
