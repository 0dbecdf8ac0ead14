"""The one owner of the database and of the key that seals what is in it."""
