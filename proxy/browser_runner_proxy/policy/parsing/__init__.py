"""Reading the parts of a request: its path, its fields, its body, and any GraphQL in them."""
