"""Reversing the writes of a past run."""
