"""Logins that people bring as files."""
