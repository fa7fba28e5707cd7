"""The ruler: shapes, inputs, references and timers.

This package always comes from the checkout, while the library may come from any commit. So it
imports only the standard library, torch and (relatively) `problem`, and takes the library as an
argument. This file stays empty of imports, so that reading workloads loads no torch.
"""
