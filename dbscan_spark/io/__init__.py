"""Readers, writers and atomic publishing for the command."""
