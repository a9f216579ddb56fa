"""What made one decision change, and what would have changed it: answers that come from asking the model again."""
