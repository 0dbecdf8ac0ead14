"""The throwaway container, and the one pipe to it. All that comes from inside is hostile."""
