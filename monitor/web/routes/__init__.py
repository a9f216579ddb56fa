"""What the service answers. A route's docstring is its text in the OpenAPI schema."""
