"""What may leave: sites, rules, tripwires and addresses. Nothing here does I/O. Start at `decide.py`."""
