"""Scoring rows against the core points of a model."""
