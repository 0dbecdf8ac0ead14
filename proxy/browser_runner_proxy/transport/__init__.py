"""Sockets, TLS and HTTP on both sides of the gate. Nothing here decides what may leave."""
