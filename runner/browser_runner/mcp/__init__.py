"""A drop-in for Playwright MCP: the real one runs in the sandbox, and this package stands between it and a client."""
