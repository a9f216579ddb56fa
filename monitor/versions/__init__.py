"""Comparing versions of a model, and what a sign-off needs: gates, a rulebook and provenance."""
