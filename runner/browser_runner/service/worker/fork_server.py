"""Imported by the fork server, which has no threads and never sees a request. Each worker starts as its copy."""

import gc

import browser_runner.service.worker.process
import browser_runner.sessions.vault_lease  # noqa: F401
from browser_runner.sandbox.engine import open_engine
from browser_runner.settings import load_settings, own_key_file
from browser_runner_proxy.policy.sites import registrable_domain
from browser_runner_proxy.transport._compat import skip_message_type_checks
from browser_runner_proxy.transport.authority import Authority
from browser_runner_proxy.transport.tls import read_roots_ahead

# Only for what they import and set up on first use. Nothing connects, and nothing that they make is kept.
open_engine(load_settings())
own_key_file()
Authority().issue("localhost")

read_roots_ahead()
skip_message_type_checks()
# Each top-level domain's part of the public suffix list is read on first use, which would be during a run.
for top_level in ("com", "org", "net", "io", "dev", "app", "ai", "internal", "local", "localhost", "test"):
    registrable_domain(f"example.{top_level}")

# A collection would write to every object, and so make each worker copy the pages that it could share.
gc.freeze()
