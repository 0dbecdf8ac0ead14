"""The parts that `run.py` puts together."""
