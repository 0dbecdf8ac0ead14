"""The one path that every request takes. Start with `gate.py`."""
