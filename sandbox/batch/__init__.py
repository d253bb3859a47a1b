"""Many folds: schedule, score, resume."""
