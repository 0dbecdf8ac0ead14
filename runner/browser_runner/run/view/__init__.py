"""The live view: a run's browser as pixels, and a person's input to it. No code or markup passes either way."""
