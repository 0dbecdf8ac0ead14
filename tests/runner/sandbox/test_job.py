"""Reading a job file, and telling its form."""

import pytest

from browser_runner.errors import InputError
from browser_runner.sandbox.forms import Form, form_of
from browser_runner.sandbox.job import Job


@pytest.mark.parametrize(
    ("source", "form"),
    [
        ("def run(page): ...", Form.SYNC),
        ("async def run(p): ...", Form.ASYNC),
        ("try:\n  def run(page): ...\nfinally: ...", Form.SYNC),
        ("def run(page): ...\nif __name__ == '__main__': run(launch())", Form.SYNC),
        ("def run(page): ...\ndef main(): run(launch())\nif __name__ == '__main__': main()", Form.SYNC),
        ("def run(p): run(p)", Form.SYNC),
        ("def run(page): ...\nwith sync_playwright() as p: run(p.chromium.launch().new_page())", Form.PROGRAM),
        ("async def run(page): ...\nasync def main(): await run(launch())\nasyncio.run(main())", Form.PROGRAM),
        ("def run(playwright): ...\nwith sync_playwright() as p: run(p)", Form.PROGRAM),
        ("def run(): ...\nif __name__ == '__main__': run()", Form.PROGRAM),
        ("from subprocess import run\nrun(['ls'])", Form.PROGRAM),
        ("class Job:\n  def run(self): ...\nJob().run()", Form.PROGRAM),
        ("def run(page): ...\nclass Job:\n  def go(self): run(launch())\nJob().go()", Form.PROGRAM),
        ("def run(url): ...\ntyper.run(run)", Form.PROGRAM),
        ("def run(page): ...\ndef main(): run(launch())\ntyper.run(main)", Form.PROGRAM),
        ("def main(): ...\nif __name__ == '__main__': main()", Form.PROGRAM),
        ("def unused(page): ...\nwith sync_playwright() as p: p.chromium.launch()", Form.PROGRAM),
        ("def unused(text): ...\nprint(urlopen(URL).read())", Form.PROGRAM),
        ("@atexit.register\ndef last(): ...", Form.PROGRAM),
        ("import bs4", Form.PROGRAM),
        ("def run(page): ...\nrun = retry(run)", Form.SYNC),
        ("async def run(page): ...\nrun = retry(times=3)(run)", Form.ASYNC),
        ("def run(p): ...\nfirst = run\ndef run(p): return first(p)", Form.SYNC),
        ("def run(page): ...\n@wraps(run)\ndef run(page): ...", Form.SYNC),
        ("def run(page): ...\nSTEPS = {'all': run}\nprint(run.__doc__)", Form.SYNC),
        ("def run(page): ...\nif __name__ == '__main__': with_browser(run)", Form.SYNC),
        ("def visit(page): ...\nrun = visit", Form.SYNC),
        ("async def visit(page): ...\nrun = retry(visit)", Form.ASYNC),
        ("run = lambda page: page.title()", Form.SYNC),
        ("from jobs import run", Form.SYNC),
        ("run = start()\nprint(run)", Form.PROGRAM),
    ],
)
def test_form(source, form):
    assert form_of(source) is form


@pytest.mark.parametrize(
    "data",
    [
        "def run(page):\n return 'é'\n".encode(),
        "\ufeffdef run(page):\r\n return 'é'\r\n".encode(),
        "# coding: cp1252\ndef run(page):\n return 'é'\n".encode("cp1252"),
    ],
)
def test_a_file_is_read_as_python_reads_it(tmp_path, data):
    (tmp_path / "job.py").write_bytes(data)
    written = {}
    exec(Job.from_file(tmp_path / "job.py").source.encode(), written)
    assert written["run"](None) == "é"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"x = 1\ndef run(page)\n", "job.py, line 2: SyntaxError"),
        ("def run(page): ...".encode("utf-16"), "not UTF-8"),
        (b"def run(): ...", "line 1: run must take the page"),
        (b"def main(page): ...", "line 1: nothing calls main"),
        (b"logging.basicConfig()\nasync def Run(page): ...", "line 2: nothing calls Run"),
        (b"URL = os.getenv('URL')\ndef main(): ...", "line 2: nothing calls main"),
        (b"def visit(p): ...\nif __name__ == '__main__': visit", "nothing calls visit"),
        (b"class Job:\n  def run(self, page): ...", "nothing calls Job"),
        (b"def run(page): ...\nwith_browser(run)", "line 2: run is handed to other code"),
        (b"\n", "empty"),
        (None, "No such file"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, data, cause):
    if data:
        (tmp_path / "job.py").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        Job.from_file(tmp_path / "job.py")
