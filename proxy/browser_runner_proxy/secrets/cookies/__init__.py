"""Cookie rules, and which cookies are secrets. `swap.py` applies both to a request and its response."""
