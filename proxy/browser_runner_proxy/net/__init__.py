"""Sockets and certificates: where a connection goes, and whom each side trusts."""
