"""`runner key`."""

import click

from browser_runner.store.keys import new_key


@click.command()
@click.option("--forget", is_flag=True, help="After losing the key: delete all sessions, runs and audit logs.")
@click.option("--yes", is_flag=True, help="Do not ask before --forget deletes.")
def key(forget: bool, yes: bool) -> None:
    """Print a new vault key, for RUNNER_KEY or RUNNER_KEY_FILE. It is not stored anywhere."""
    if forget:
        _forget(confirmed=yes)
    else:
        print(new_key())


def _forget(*, confirmed: bool) -> None:
    from browser_runner.settings import load_store_settings
    from browser_runner.store.database import Store
    from browser_runner.store.moving import forget_key

    with Store.open(load_store_settings()) as store:
        if not confirmed:
            click.confirm(f"Delete every session, run and audit log in {store.location}?", abort=True, err=True)
        forget_key(store)
    print("Deleted. The next key that is used becomes the key of this state.")
