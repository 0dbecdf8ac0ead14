"""How Chromium is started. These flags are guardrails: the container has no other way out than the proxy."""

from browser_runner_guest.protocol import layout

BINARY = "/usr/lib/chromium/chromium-headless-shell"
MESSAGES = "/usr/lib/chromium/messages.pak"  # In English, which is all that the image has.
LOCALES = f"{layout.RUN}/locales"

_DISABLED_FEATURES = (
    # Requests that no page asked for.
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "MediaRouter",
    "HttpsUpgrades",
    # Playwright expects these to be off.
    "AvoidUnnecessaryBeforeUnloadCheckSync",
    "AvoidCorsURLLoaderRestartOnRedirect",
    "PaintHolding",
    "ThirdPartyStoragePartitioning",
)

# For the signed-in browser. One that a job launches gets Playwright's own choice.
FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    f"--remote-debugging-port={layout.CDP_PORT}",
    "--window-size=1280,720",
    f"--disable-features={','.join(_DISABLED_FEATURES)}",
    # For a quick start: no profile folder, no search for a GPU, and no process for the network service,
    # which Chromium on Linux leaves outside its sandbox in any case.
    "--disable-gpu",
    "--enable-features=CDPScreenshotNewSurface,NetworkServiceInProcess2",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-field-trial-config",
    "--disable-breakpad",
    "--disable-dev-shm-usage",
    "--password-store=basic",
    # Pages behave as they do under Playwright's launch().
    "--allow-pre-commit-input",
    "--blink-settings=primaryHoverType=2,availableHoverTypes=2,primaryPointerType=4,availablePointerTypes=4",
    "--disable-back-forward-cache",
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-hang-monitor",
    "--disable-ipc-flooding-protection",
    "--disable-popup-blocking",
    "--disable-renderer-backgrounding",
    "--enable-unsafe-swiftshader",
    "--force-color-profile=srgb",
    "--hide-scrollbars",
    "--mute-audio",
)


def shared_flags(ca_spki: str, locale: str, *, sandboxed: bool) -> list[str]:
    """For every Chromium in the container."""
    languages = dict.fromkeys((locale, locale.partition("-")[0]))
    return [
        f"--proxy-server={layout.PROXY_URL}",
        "--proxy-bypass-list=<-loopback>",
        f"--ignore-certificate-errors-spki-list={ca_spki}",
        "--deny-permission-prompts",
        f"--lang={locale}",
        f"--accept-lang={','.join(languages)}",
        *([] if sandboxed else ["--no-sandbox"]),
    ]
