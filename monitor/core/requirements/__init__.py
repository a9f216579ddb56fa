"""The user's own STL: its text, its meaning, and its watch over streams."""
