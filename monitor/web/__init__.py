"""The HTTP API and its client, the dashboard, and the offline report."""
