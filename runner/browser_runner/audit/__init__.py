"""The audit log: one chain of events for each run."""
