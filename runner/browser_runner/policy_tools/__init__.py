"""Policy files and flags, and drafting a policy from a run."""
