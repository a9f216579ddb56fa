"""Questions about stored events and baselines, for the command line and the web alike."""
