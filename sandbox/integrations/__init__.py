"""Other tools' ways in: Inspect AI and Dask."""
