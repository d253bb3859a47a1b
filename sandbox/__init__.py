"""Run agents with their answers absent and every access on record."""
