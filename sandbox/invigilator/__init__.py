"""A plan and evidence in, a verdict out."""
