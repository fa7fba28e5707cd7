"""Collects timings, fits the models of `convkit.calibration` to them, and checks those on unseen layers."""

UNCALIBRATED = "uncalibrated ÷ auto"  # the title of the column that decides whether a new calibration is kept
