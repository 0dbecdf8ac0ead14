"""Real secrets stay here, and the container gets stand-ins. `keeper.Keeper` is the way in."""
