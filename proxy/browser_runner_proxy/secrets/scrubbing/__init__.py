"""Keeping secrets out of responses and logs. Start at `scrubber.py`."""
