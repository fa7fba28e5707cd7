"""The device code. Lower-case parameters are run-time arguments; upper-case ones are compiled in."""
