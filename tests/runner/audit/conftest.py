from tests.support.stores import database, python, sqlite_store, store  # noqa: F401
