"""OAuth tokens: finding them in storage, and refreshing them for all runs at once. Start at `broker.py`."""
