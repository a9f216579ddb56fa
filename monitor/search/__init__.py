"""Searches for explanations: their queue, and the processes that run them."""
