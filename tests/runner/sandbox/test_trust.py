"""Every client that a job may use goes through the proxy, and trusts the run's CA."""

import pytest

pytestmark = pytest.mark.container


def test_each_client_reaches_an_https_site(run_job, site, ca_file):
    app = site(tls=True)
    script = """
    import os, subprocess, sys, urllib.request
    from playwright.sync_api import sync_playwright

    origin = sys.argv[1]
    urllib.request.urlopen(f"{origin}/urllib").read()
    subprocess.run(["curl", "-fsS", f"{origin}/curl"], check=True)
    with sync_playwright() as playwright:
        playwright.chromium.launch().new_page().goto(f"{origin}/launched")
        shared = playwright.chromium.connect_over_cdp(os.environ["SANDBOX_CDP_URL"]).contexts[0].pages[0]
        shared.goto(f"{origin}/shared")
        assert shared.request.get(f"{origin}/driver").ok
    """
    result = run_job(script, "--allow", app, "--ca-file", ca_file, args=[app.origin]).check()
    assert [request.path for request in app.requests] == ["/urllib", "/curl", "/launched", "/shared", "/driver"]
    assert result.denied == []
