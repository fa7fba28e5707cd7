"""Collects timings, fits the models of `convkit.calibration` to them, and checks those on unseen layers."""
