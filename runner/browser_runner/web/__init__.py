"""What the service and the console share: the request guard, errors as HTTP answers, and the tokens."""
