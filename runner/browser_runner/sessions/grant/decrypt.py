"""The person's own browser program opens the filtered copy: the system gives the key to no other program."""

import asyncio
import json
import re
from pathlib import Path
from typing import Any

from playwright.async_api import Error, async_playwright

from browser_runner.errors import InputError
from browser_runner.sessions.grant.profile import LOCAL_STATE, Profile

KEYRING_SECONDS = 60  # Time for a person to answer the keyring's prompt.

# With either of these the browser starts well, and decrypts nothing.
_KEYRING_OFF = ["--password-store=basic", "--use-mock-keychain"]
_ARGUMENTS = [
    # Every name and address fails before any socket is made.
    "--host-resolver-rules=MAP * ^NOTFOUND",
    "--no-proxy-server",
]
# An error page tests the DNS servers, whatever the resolver rules say. So may secure DNS, as it starts.
_NO_DNS_PROBE = {"alternate_error_pages": {"enabled": False}}
_NO_SECURE_DNS: dict[str, object] = {"dns_over_https": {"mode": "off"}}


async def decrypt(program: str, profile: Profile, data_folder: Path) -> tuple[list[Any], str]:
    """The cookies in `data_folder`, as a storageState lists them, and the browser's User-Agent."""
    (data_folder / LOCAL_STATE).write_text(json.dumps(_NO_SECURE_DNS | {"os_crypt": profile.key_settings}))
    (data_folder / "Default" / "Preferences").write_text(json.dumps(_NO_DNS_PROBE))
    async with async_playwright() as playwright:
        try:
            async with asyncio.timeout(KEYRING_SECONDS):
                context = await playwright.chromium.launch_persistent_context(
                    data_folder,
                    executable_path=program,
                    headless=True,
                    args=_ARGUMENTS,
                    ignore_default_args=_KEYRING_OFF,
                    handle_sigint=False,
                )
                cookies = await context.cookies()
                user_agent = await context.pages[0].evaluate("navigator.userAgent")
                await context.close()
        except TimeoutError:
            raise InputError(
                f"{profile.browser.name} gave no cookies within {KEYRING_SECONDS} s. "
                "Unlock the keyring, or allow its prompt, and try again."
            ) from None
        except Error as error:
            raise InputError(f"{program} could not open the copy: {error.message.splitlines()[0]}") from None
    return list(cookies), re.sub(r"\bHeadless(?=Chrome/)", "", user_agent)
