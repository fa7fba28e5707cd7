"""All that knows about convolutions: workloads, inputs, references, the harness, and convkit's own commands.

The benchmarks take this package from the checkout, whichever commit of the library they measure. So the modules that
they use import only the standard library and torch, run on Python 3.10, and take the library as an argument.
"""
