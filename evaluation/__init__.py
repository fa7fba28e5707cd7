"""The measurements that are no benchmark: how often the tracker is right, and the library on other people's models.

Run a module from the checkout, as in `python -m evaluation.check`. Those of the tracker work in a temporary clone.
"""
