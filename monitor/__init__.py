"""The engine, and all that feeds it, stores its events and shows them."""
