"""Which runs this process may find: all of them, or only those of the service's client that it works for."""

_client: str | None = None


def owner_record(client: str) -> str:
    """The kind of the record that marks a run as this client's. `client` is a hex digest."""
    return f"client {bytes.fromhex(client).hex()}"


def restrict_to(client: str) -> None:
    """Hide every other run and log from this process, for the rest of its life."""
    global _client
    _client = client


def visible(table: str) -> str:
    """SQL to use after FROM in place of `runs` or `logs`, wherever runs are listed or looked up for a user."""
    if _client is None:
        return table
    owned = f"SELECT run_id FROM run_records WHERE kind = '{owner_record(_client)}'"
    return f"(SELECT * FROM {table} WHERE run_id IN ({owned})) AS {table}"
