"""`runner serve`: warm sandboxes behind an HTTP API."""
