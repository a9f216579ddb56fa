"""A starting TOML file, guessed from a model and a trace."""
