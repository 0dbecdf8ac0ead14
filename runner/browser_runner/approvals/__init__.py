"""The one queue of questions that wait for a person, and its clients."""
