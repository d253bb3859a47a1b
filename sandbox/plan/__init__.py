"""A policy and an item in, a frozen plan out."""
