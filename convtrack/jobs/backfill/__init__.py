"""`backfill`: asv runs on Dask's workers, one commit at a time. Only `cluster` imports Dask."""
