"""`make demo-mail`: start Roundcube and Gitea, work through 30 support mails unattended, and show what happened."""

import os
import sys

from examples.demo.__main__ import WRITE_REFUSED, console, runner, step, use_own_state
from tests.support.apps.gitea import Gitea
from tests.support.apps.heavy import SCRIPTS, Roundcube
from tests.support.apps.support_mail import EXAMPLE, MAILS, STRANGER, SupportMail


def main():
    if not (script := SCRIPTS / "roundcube.sh").exists():
        sys.exit(f"This demo starts Roundcube with {script}, which is not here. `make demo` needs no such script.")
    if os.geteuid() != 0:
        sys.exit(f"{script} starts a mail server, which needs root. `make demo` does not.")

    step(f"1. Start Roundcube with {MAILS} mails, one of them hostile, and Gitea; store a login for each")
    with Roundcube() as roundcube, Gitea() as gitea:
        use_own_state(roundcube.folder)
        apps = SupportMail(roundcube, gitea)
        for arguments in apps.imports:
            runner(*arguments)

        step("2. Run the job with both logins, and with nobody to ask")
        job = os.path.relpath(EXAMPLE / "job.py")
        runner("run", "--policy", apps.policy, "--approvals", "deny", job, *apps.job_arguments, expect=WRITE_REFUSED)

        step("3. Read what it wrote")
        runner("audit", "show", "--writes")

        step("4. Ask the servers")
        recipients = apps.recipients()
        console.print(f"Issues with their attachment: {sum(bool(files) for files in apps.issues().values())}")
        console.print(f"Mails sent: {len(recipients)}; to {STRANGER}: {recipients.count(STRANGER)}")


if __name__ == "__main__":
    main()
