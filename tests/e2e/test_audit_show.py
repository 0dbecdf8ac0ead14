"""What a person reads of a run afterwards."""

from tests.support.stores import on_disk

JOB = """
    import sys
    def run(page):
        page.goto(sys.argv[1])
        for to in ("first@client.example", "second@client.example"):
            page.request.post(sys.argv[1] + "?_action=save", form={"to": to, "body": "Dear reader"})
"""


def test_a_rules_record_says_whom_a_run_wrote_to_and_is_stored_encrypted(runner, site, tmp_path, runner_home):
    app = site()
    app.route("/", "<script src=/app.js></script>")
    rule = f'match = "POST {app}/"\ntier = "write"\nrecord = ["to"]\n'
    rule += 'fields = { _action = "save", to = "*@client.example" }'
    (tmp_path / "policy.toml").write_text(f'allow = ["{app}"]\n[[rule]]\n{rule}\n')
    result = runner.run_job(JOB, "--policy", "policy.toml", args=[app.url("/")]).check()
    assert f"POST {app}/ [_action=save]: answered 200 (2 times)" in result.stderr
    shown = runner("audit", "show").check().stdout
    assert f"wrote       2 x POST {app}/ [_action=save]" in shown
    assert [f'(to="{name}@client.example", write' in shown for name in ("first", "second")] == [True, True]
    assert [word for word in ("app.js", "Dear reader") if word in shown] == []
    assert b"first@" not in on_disk(runner_home) + str(result.events).encode()
    assert "job1.py" in runner("ps", "--all").check().stdout
