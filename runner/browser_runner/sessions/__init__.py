"""Stored logins: the vault, and the ways of getting a login into it."""
