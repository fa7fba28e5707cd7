"""Long-running work: confirming, bisecting, the nightly and backfill."""
