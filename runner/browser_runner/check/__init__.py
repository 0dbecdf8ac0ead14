"""What `runner check` looks at before a run is trusted with a login."""
