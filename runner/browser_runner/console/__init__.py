"""The console: the web page in which a person answers questions, watches runs and signs in."""
