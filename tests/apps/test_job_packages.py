"""The image that a job's header asks for. Each build takes half a minute."""

import io
import os
import zipfile

import pytest

from tests.support.site import redirect

pytestmark = pytest.mark.timeout(600)

JOB = '# /// script\n# dependencies = ["{name}"]\n# ///\nimport {name}\ndef run(page):\n    return {name}.VALUE\n'


def offer(index, name, requirement):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr(f"{name}.py", "VALUE = 7")
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\nRequires-Dist: {requirement}\n"
        files.writestr(f"{name}-1.0.dist-info/METADATA", metadata)
        files.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        files.writestr(f"{name}-1.0.dist-info/RECORD", "")
    file = f"{name}-1.0-py3-none-any.whl"
    index.route(f"/simple/{name}/", f'<a href="/{file}">{file}</a>')
    index.route(f"/{file}", wheel.getvalue(), headers={"content-type": "application/zip"})


@pytest.mark.threat("job-packages")
def test_a_wheel_is_installed_and_a_url_in_its_requirements_is_not_followed(runner, site):
    index, good, bad = site("localhost"), f"good{os.urandom(4).hex()}", f"bad{os.urandom(4).hex()}"
    base = f"http://127.0.0.1:{index.port}"
    real = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/")
    index.route("/simple/uv/", lambda request: redirect(f"{real}/uv/"))
    offer(index, "helper", 'nothing; python_version < "3"')
    offer(index, good, "helper")
    offer(index, bad, f"helper @ {base}/helper-1.0.tar.gz")
    options = {"env": {"PIP_INDEX_URL": f"{base}/simple/"}, "timeout": 300}
    assert runner.run_job(JOB.format(name=good), **options).check().value == 7
    assert "could not be built" in runner.run_job(JOB.format(name=bad), **options).check(125).stderr
    assert index.seen(f"/{bad}-1.0-py3-none-any.whl")
    assert not index.seen("/helper-1.0.tar.gz")
