"""Imported by the fork server, which has no threads and never sees a request. Each worker starts as its copy."""

import gc

import browser_runner.sandbox.docker.engine
import browser_runner.service.worker.process  # noqa: F401

# A collection would write to every object, and so make each worker copy the pages that it could share.
gc.freeze()
