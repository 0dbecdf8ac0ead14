"""What happens in a worker process, which owns one sandbox and serves one client's run."""
