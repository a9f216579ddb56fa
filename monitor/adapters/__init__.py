"""Kafka, traces, SQLite, worker processes and metrics."""
