"""Runs one benchmark of one commit, and compares two commits interleaved.

`server`, `session`, `turns`, `profiling` and `disturbance` run in the measured project's own Python. They need
Python 3.8 or newer, and bring their own asv_runner.
"""
