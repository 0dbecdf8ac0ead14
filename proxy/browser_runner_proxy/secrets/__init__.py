"""Real secrets stay here, and the container gets stand-ins. `injector.CredentialInjector` is the way in."""
