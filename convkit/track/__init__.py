"""Benchmark history: the asv plugin, stored results, change detection, confirmation and the site."""
