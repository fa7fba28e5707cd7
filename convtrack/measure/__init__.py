"""Runs one benchmark of one commit, and compares two commits interleaved."""
