"""What the host and the guest agree on. The host imports nothing else of the guest."""
