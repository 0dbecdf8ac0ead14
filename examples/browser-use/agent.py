"""A browser-use agent. All that is particular to the sandbox is `cdp_url`."""

import asyncio
import os
import sys

# browser-use runs outside the sandbox, so the gate cannot stop its own calls home. It reads these on import.
for switch in ("ANONYMIZED_TELEMETRY", "BROWSER_USE_CLOUD_SYNC", "BROWSER_USE_VERSION_CHECK"):
    os.environ[switch] = "false"

from browser_use import Agent, Browser, ChatOpenAI  # noqa: E402


async def main(task):
    browser = Browser(cdp_url=os.environ["SANDBOX_CDP_URL"], enable_default_extensions=False)
    model = ChatOpenAI(model=os.environ.get("MODEL", "gpt-5-mini"))
    history = await Agent(task, llm=model, browser=browser, use_judge=False).run(max_steps=25)
    print(history.final_result())
    return 0 if history.is_successful() else 1


sys.exit(asyncio.run(main(sys.argv[1])))
