"""The service under an account of its own on this machine: `runner service install`."""
