"""Take a login apart into values, and decide which of them are secrets. Start at `classify.py`."""
