"""A run's time limit that does not count however long this machine takes to get the job to a certain point."""

# For `runner.patch`.
STARTS_ON_SIGUSR1 = """
    import asyncio, signal
    from browser_runner.run.clock import Clock

    restart = Clock.restart
    Clock.restart = lambda clock: asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, restart, clock)
"""
