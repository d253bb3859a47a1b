"""Policy as code: models, loading, presets."""
