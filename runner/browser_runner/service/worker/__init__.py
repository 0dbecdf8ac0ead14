"""What happens in a worker process, which owns one sandbox and carries out one run."""
