"""The HTTP API, the dashboard, and the offline report."""
