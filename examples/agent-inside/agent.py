"""A small agent that lives wholly in the sandbox. Its arguments are a page to start at, and a task."""

import json
import os
import sys

from openai import OpenAI
from playwright.sync_api import Error

MAX_STEPS = 25
INSTRUCTIONS = """You use a web browser for a person. After each step you are shown the page.
Reply with one JSON object: {"goto": URL}, {"click": REF}, {"fill": REF, "text": TEXT} or {"answer": TEXT}.
A REF is a name such as e12, from the latest page."""


def run(page):
    start, task = sys.argv[1:]
    # OPENAI_API_KEY is a stand-in here. The gate puts the real key in, at the model's site alone.
    model = OpenAI()
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": task}]
    step = {"goto": start}
    for _ in range(MAX_STEPS):
        messages.append({"role": "user", "content": take(page, step)})
        reply = model.chat.completions.create(
            model=os.environ.get("MODEL", "gpt-5-mini"), messages=messages, response_format={"type": "json_object"}
        )
        messages.append({"role": "assistant", "content": reply.choices[0].message.content})
        step = json.loads(messages[-1]["content"])
        if "answer" in step:
            return step["answer"]
    sys.exit(f"No answer after {MAX_STEPS} steps.")


def take(page, step):
    try:
        if "goto" in step:
            page.goto(step["goto"])
        elif "click" in step:
            page.locator(f"aria-ref={step['click']}").click()
        elif "fill" in step:
            page.locator(f"aria-ref={step['fill']}").fill(step["text"])
        page.wait_for_load_state()
        return f"{page.url}\n{page.aria_snapshot(mode='ai')}"
    except Error as error:
        return f"That failed: {error.message}"
