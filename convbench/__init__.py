"""The yardstick for convolutions: workloads, references, the harness, and the `convkit` command.

The benchmarks take this package from the checkout, whichever commit of the library they measure. So the modules that
they use import only the standard library and torch, run on Python 3.10, and take the library as an argument.
"""
