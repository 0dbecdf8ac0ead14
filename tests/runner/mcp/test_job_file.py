"""Nothing that a page or the sandbox says becomes code in a saved job."""

import pytest

from browser_runner.mcp.job_file import locator_code


@pytest.mark.threat("saved-job")
@pytest.mark.parametrize(
    "code",
    [
        "locator(__import__('os').system('x'))",
        "locator('a').evaluate('x')",
        "locator('a'); print(1)",
        "locator('a')\nimport os",
        "locator(f'{print(1)}')",
        "locator('a') or print(1)",
        "locator(**vars())",
        "locator(re.compile(print(1)))",
        "__class__",
        "locator('a')[print(1)]",
        "locator('\0')",
        "",
    ],
)
def test_anything_but_a_locator_is_refused(code):
    with pytest.raises(ValueError):
        locator_code(code)


def test_a_locator_is_kept_on_one_line():
    code = (
        'locator("iframe").content_frame.get_by_role("row", name="""a\nb""").filter(has_text=re.compile(r"^x$")).first'
    )
    assert locator_code(code) == (
        "page.locator('iframe').content_frame.get_by_role('row', name='a\\nb').filter(has_text=re.compile('^x$')).first"
    )
