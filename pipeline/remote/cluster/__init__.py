"""Spreads a run over the workers of a Dask cluster, as bundles."""
