"""Real web apps on loopback, each with a signed-in account. `make apps` installs what they run on."""
