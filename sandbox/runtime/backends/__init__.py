"""The ways to get a runner into a root. A back end adds no rule of its own."""
