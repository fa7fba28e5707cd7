"""The fitted models by which `auto` chooses. `convbench.calibration` collects their timings and fits them."""
