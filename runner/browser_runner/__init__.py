"""Let an agent use your logged-in websites without handing over the login."""
