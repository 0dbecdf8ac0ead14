"""Signs that a request cannot be taken back. `table.py` has the words, and `find.py` looks for them."""
