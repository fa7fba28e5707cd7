"""How one convolution is built, verified and timed: inputs, references, accuracy, clocks and the harness."""
