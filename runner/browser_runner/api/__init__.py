"""The Python API. Import its names from `browser_runner`."""
