"""The run folder: spooled locally, published through fsspec."""
