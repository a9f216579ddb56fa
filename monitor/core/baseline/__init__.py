"""What healthy traffic is like: how that is learned, checked and replaced."""
