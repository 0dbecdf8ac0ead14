"""One module for each subject. Its `rows()` sets up, yields each Row, and cleans up."""
