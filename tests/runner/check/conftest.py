from tests.support.stores import sqlite_store  # noqa: F401
