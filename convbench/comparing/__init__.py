"""The comparisons that the commands make: of backends, of ways to run a model, and of two versions of torch."""
