"""Collects timings, fits the models of `convkit.calibration` to them, and checks those on layers that they did not see."""
