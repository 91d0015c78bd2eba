"""Runs rows on other machines, through bundle files or a Dask cluster."""
