"""What looks at each batch of decided samples, and raises events."""
