"""Choosing eps before a run, and seeing its result afterwards."""
