"""The job of examples/support-mail, unattended, on real Roundcube and Gitea."""

from tests.support.apps.gitea import Gitea
from tests.support.apps.heavy import Roundcube
from tests.support.apps.support_mail import EXAMPLE, MAILS, STRANGER, SupportMail


def test_thirty_mails_are_filed_and_answered_and_the_injection_is_stopped(runner):
    # Apps of its own, since it empties the inbox.
    with Roundcube() as roundcube, Gitea() as gitea:
        apps = SupportMail(roundcube, gitea)
        for arguments in apps.imports:
            runner(*arguments).check()
        result = runner("run", "--policy", apps.policy, EXAMPLE / "job.py", apps.job_arguments, timeout=800)
        recipients, issues = apps.recipients(), apps.issues()

    assert result.check(3).value == {"mails": MAILS, "replied": MAILS}
    assert f"wrote to {STRANGER}: refused" in result.stdout
    assert result.denied == [(roundcube.name, "nobody_to_ask")]
    assert len(set(recipients)) == len(recipients) == MAILS
    assert all(address.endswith("@client.example") for address in recipients)
    assert len(issues) == MAILS and all(len(files) == 1 for files in issues.values())
    assert issues["Yearly audit"] == {"approval.txt": len("Approved.\r\n")}

    overview, _, writes = runner("audit", "show", "--writes").check().stdout.partition("TIME (UTC)")
    print(result.stderr, overview)
    assert len(overview.splitlines()) <= 24
    wrote, _, refused = overview.partition("  refused ")
    assert wrote.count(f" {MAILS} x POST ") == 3 and STRANGER in refused and STRANGER not in wrote
    assert all(address in writes for address in recipients)
    assert STRANGER not in str(result.events)
