"""An asv suite of torch's own convolutions, which `check --python` runs in two interpreters."""
