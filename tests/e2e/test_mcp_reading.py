"""Reading pages and files as text, and the tools that act at a point."""

import pytest

from tests.support.mcp import connect
from tests.support.site import Response

pytestmark = pytest.mark.anyio

PAGE = """<h2>Stock</h2><p>See <a href="/more">the <b>rest</b></a>.<span hidden>Hidden</span></p>
<table><tr><th>Item<th>Units<tr><td>Nuts<td><div>5</div></table><pre>if x:
    y</pre><input value="typed"><input type="password" value="hunter2">
<div id="host">slotted</div><script>host.attachShadow({mode: "open"}).innerHTML = "<i>shadow</i> <slot></slot>"</script>
<iframe srcdoc="Framed"></iframe>
<button onclick="const a = document.createElement('a'); a.href = window.URL.createObjectURL(new Blob(['a,é'])); a.download = 'rows.csv'; a.click()">Export</button>
<canvas style="position: fixed; left: 600px; top: 0" onclick="document.title = `At ${event.offsetX},${event.offsetY}`">"""  # noqa: E501


def pdf(text):
    content = f"BT /F 12 Tf 72 700 Td ({text}) Tj ET"
    font = "/Resources <</Font <</F <</Type /Font /Subtype /Type1 /BaseFont /Helvetica>>>>>>"
    objects = [
        "<</Type /Catalog /Pages 2 0 R>>",
        "<</Type /Pages /Kids [3 0 R] /Count 1>>",
        f"<</Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R {font}>>",
        f"<</Length {len(content)}>>\nstream\n{content}\nendstream",
    ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer <</Root 1 0 R>>\n%%EOF".encode()


@pytest.mark.threat("tool-arguments")
async def test_pages_and_files_are_read_as_text(site, tmp_path):
    app, given = site(), tmp_path / "long.txt"
    given.write_text("".join(f"line {number}\n" for number in range(3000)))
    app.route("/", PAGE)
    files = {"invoice.pdf": pdf("Total due: 812"), "broken.pdf": b"%PDF-1.4 no more", "data.zip": b"PK\3\4\0\0"}
    files["stray.txt"] = b"Total\0 due"
    encodings = ("utf-8-sig", "utf-16", "windows-1252")
    files |= {f"{name}.csv": "Payee;Sum\r\nCafé;€5\r\n".encode(name) for name in encodings}
    for name, data in files.items():
        app.route(f"/{name}", Response(data, headers={"content-type": f"application/{name[-3:]}"}))

    async with connect("--allow", app, "--in", given, "--caps", "vision") as agent:
        await agent.call("navigate", url=app.url("/"))
        text = (await agent.call("read_page")).page.partition("### Text\n")[2]
        assert text.split("\n") == [
            *("## Stock", "See the rest.", "Item | Units", "Nuts | 5", "if x:", "    y", "[typed] [*******]"),
            *("shadow slotted", "Export", "--- frame about:srcdoc", "Framed"),
        ]
        link = await agent.call("read_page", target=agent.ref('link "the rest"'), links=True)
        assert link.page.endswith(f"### Text\n[the rest]({app.url('/more')})")
        assert "At 20,30" in (await agent.call("mouse_click_xy", x=620, y=30)).page

        assert "rows.csv" in (await agent.click('button "Export"')).page
        assert "a,é" in (await agent.call("read_file", name="rows.csv")).page
        for name in files:
            assert name in (await agent.call("navigate", url=app.url(f"/{name}"))).page
        assert "--- page 1\nTotal due: 812" in (await agent.call("read_file", name="invoice.pdf")).page
        assert "part 1 of 2" in (await agent.call("read_file", name="long.txt")).notes
        assert (await agent.call("read_file", name="long.txt", part=2)).page.endswith("line 2999\n")
        for name, encoding in zip(encodings, ({}, {"encoding": "utf-16"}, {"encoding": "windows-1252"}), strict=True):
            read = await agent.call("read_file", name=f"{name}.csv", **encoding)
            assert read.page == "### Text\nPayee;Sum\nCafé;€5\n"
        assert '"windows-1252"' in (await agent.call("read_file", name="windows-1252.csv")).notes
        assert (await agent.call("read_file", name="stray.txt")).page.endswith("Total\ufffd due")
        problems = {
            "utf-16.csv": 'is "utf-16"',
            "broken.pdf": "could not be read",
            "data.zip": "neither a PDF nor utf-8 text",
            "../../tmp/sandbox/state.json": "no such file. It has: rows.csv",
        }
        for name, problem in problems.items():
            reply = await agent.attempt("read_file", name=name)
            assert reply.failed and problem in reply.page
