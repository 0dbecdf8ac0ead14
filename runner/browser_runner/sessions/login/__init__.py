"""A login that a person makes in a clean browser."""
