"""PID 1 of the sandbox. The host's first line says how to boot; all that follows it is the pipe.

The order here is for speed: Chromium and Playwright's driver are started before anything slow is imported.
"""

import sys

from browser_runner_guest import boot

pipe_in, pipe_out = boot.take_pipe()
config = boot.read_config(pipe_in)
boot.prepare_files(config["ca_pem"])
browser = boot.start_chromium(config)
driver = boot.start_driver() if config["harness"] else None

import asyncio  # noqa: E402 - before the fork, so that the harness has it too

harness = boot.fork_harness(driver) if driver else None
if isinstance(harness, boot.InHarness):
    from browser_runner_guest.harness import serve

    sys.exit(serve(config["harness"], harness))

from browser_runner_guest.agent import Agent  # noqa: E402

asyncio.run(Agent.main(pipe_in, pipe_out, config, browser, harness))
