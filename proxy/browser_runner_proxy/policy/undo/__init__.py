"""A rule's `undo` key: its form, reading it from a policy, and filling it in from a write."""
