"""What the commands set against each other: backends, ways to run a model, and two versions of torch."""
