"""Measure the tracker itself: how often it finds a slowdown that was put in, and how often it cries wolf.

Run a module from the checkout, as in `python -m evaluation.check`. Each works in a temporary clone.
"""
