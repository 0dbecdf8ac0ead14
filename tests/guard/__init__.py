"""A package, so that the run beside these tests ends with the last of them."""
