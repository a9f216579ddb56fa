"""Baseline files, checkpoints and state folders."""
