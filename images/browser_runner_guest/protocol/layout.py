"""What the host, the guest and the job agree on: the pipe's version, ports and paths."""

# Raise this with any change to frames or messages: images built on an older one are then refused.
PIPE_VERSION = 3
PIPE_LABEL = "browser-runner.pipe"  # Also named in the Dockerfile.

BOOT_WAIT = 120.0  # For the host's first message.
HEARTBEAT_INTERVAL = 2.0
HEARTBEAT_LIMIT = 30.0  # The silence that ends a sandbox which has no deadline.

PYTHON = "/opt/venv/bin/python"
GUEST_COMMAND = (PYTHON, "-I", "-m", "browser_runner_guest")
POD_GREETING = b"\n"  # A Pod's first byte on the pipe, once it is isolated: see pod.py.

# Below 1024, a port would need a capability; these two stay clear of what jobs and their tools listen on.
PROXY_PORT = 19080
CDP_PORT = 19222
PROXY_URL = f"http://127.0.0.1:{PROXY_PORT}"
CDP_URL = f"http://127.0.0.1:{CDP_PORT}"

# Granted to every page. The clipboard is the sandbox's own, and starts empty.
PERMISSIONS = ["clipboard-read", "clipboard-write", "screen-wake-lock"]

JOB = "/job"
INPUTS = "/job/in"
OUTPUTS = "/job/out"
# On the same file system as OUTPUTS, so that a finished download is linked there and takes no more memory.
DOWNLOADS = "/job/.downloads"
TRACE = "/job/out/trace.zip"

HOME = "/tmp/home"
RUN = "/tmp/sandbox"
STATE = "/tmp/sandbox/state.json"
CA = "/tmp/sandbox/ca.pem"
CHROMIUM_LOG = "/tmp/sandbox/chromium.log"
CHROMIUM_FLAGS = "/tmp/sandbox/chromium-flags"  # Flags and variables. Also named in chromium.sh and driver.js.
DEVICE = "/tmp/sandbox/device.json"  # Options for new_context(), if the run has a device.
HOLD_CLOCK = "/tmp/sandbox/held"  # Also named in driver.js.
# These are also named in the JavaScript that writes or reads them.
DOWNLOAD_NOTICES = "/tmp/sandbox/downloads"
LOGIN_COPIED = "/tmp/sandbox/login-copied"  # There once a job has made a context of its own from STATE.
EVIDENCE = "/tmp/sandbox/evidence.json"
VALUE = "/tmp/sandbox/value.json"
EACH = "/tmp/sandbox/each.json"

GUEST = "/opt/guest/browser_runner_guest"
DRIVER = "/opt/driver"  # A link to Playwright's node and its package.
NODE = f"{DRIVER}/node"
EVIDENCE_COMMAND = (NODE, f"{GUEST}/evidence.js")
DEVICES = "/opt/guest/devices.json"
STORAGE_SCRIPT = "/opt/guest/storage.js"
SCRIPT_VARIABLE = "SANDBOX_SCRIPT"  # Set for scripts and commands: see playwright_patches/contexts.py.
