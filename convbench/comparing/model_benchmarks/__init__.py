"""asv classes for a user's whole model, which `bench --model` and `check --python --model` run."""
