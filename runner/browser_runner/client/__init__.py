"""A client of the service, on the standard library alone: its start-up is most of what a short command takes."""
