"""A run, from its options to its result. Start with `run.py`."""
