"""--each: many items of one job, in one sandbox."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from browser_runner.errors import InputError
from browser_runner.sandbox.job import Job, read_items
from tests.support.sandbox import Web, claimed, get_files, run

pytestmark = pytest.mark.anyio

JOBS = {
    "sync.py": """
def run(page, item):
    print("working")
    page.goto(f"http://app.test/{item}")
    assert page.evaluate("sessionStorage.seen = (sessionStorage.seen || '') + 'x'") == "x"
    assert item != "bad", "no good"
    return item
""",
    "async.py": """
async def run(page, item):
    print("working")
    await page.goto(f"http://app.test/{item}")
    assert item != "bad", "no good"
    return item
""",
    "job.js": """
export default async function (page, item) {
  console.log("working");
  await page.goto(`http://app.test/${item}`);
  if (item === "bad") throw new Error("no good");
  return item;
}
""",
}


@pytest.mark.container
@pytest.mark.parametrize("name", JOBS)
async def test_items_run_side_by_side_and_print_in_order_whichever_fail(name, tmp_path):
    last_began = asyncio.Event()

    async def slow():
        await last_began.wait()
        return "slow"

    async def last():
        last_began.set()
        return "last"

    web = Web({"http://app.test/slow": slow, "http://app.test/last": last})
    job = Job.from_source(JOBS[name], name).for_each(["slow", "bad", "é", "last"], parallel=2)
    async with claimed(
        web, harness=name.endswith(".py"), script=JOBS["sync.py" if name == "job.js" else name]
    ) as sandbox:
        ran = await run(sandbox, job)
        outputs = await get_files(sandbox, tmp_path)
    first, failed, *rest = map(json.loads, ran.stdout.splitlines())
    assert (ran.exit_code, [first, *rest]) == (1, ["slow", "é", "last"]), ran.stderr
    assert failed["error"].endswith("Error: no good") and failed["url"] == "http://app.test/bad"
    assert ran.stderr.count("working\n") == 4
    assert ran.stderr.endswith("1 of 4 items failed.\n")
    assert [file.name for file in outputs.copied] == ["failure-item-2.png", "failure-item-2.yml"]


@given(
    st.lists(st.text() | st.integers() | st.dictionaries(st.text(), st.none())),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_items_are_read_as_they_were_written(tmp_path_factory, items, encoding, newline):
    path = tmp_path_factory.getbasetemp() / "items.jsonl"
    path.write_bytes(newline.join(json.dumps(item, ensure_ascii=False) for item in items).encode(encoding))
    assert list(read_items(path)) == items


@pytest.mark.parametrize(
    ("source", "lines", "parallel", "cause"),
    [
        ("def run(page, item): ...", b'"a"\nplain text\n', 1, "line 2: this is not JSON"),
        ("def run(page, item): ...", b'"\xe9"', 1, "not UTF-8"),
        ("def run(page, item): ...", b"NaN", 1, "must be a JSON value"),
        ("def run(page, item): ...", b"1\n" * 100_001, 1, "100,000 items"),
        ("def run(page, item): ...", b"1", 0, "from 1 to 16"),
        ("print()", b"1", 1, "needs a job that is a function"),
    ],
    ids=range(6),
)
def test_what_cannot_be_run_is_refused_before_anything_starts(tmp_path, source, lines, parallel, cause):
    (tmp_path / "items").write_bytes(lines)
    with pytest.raises(InputError, match=cause):
        Job.from_source(source).for_each(read_items(tmp_path / "items"), parallel)
