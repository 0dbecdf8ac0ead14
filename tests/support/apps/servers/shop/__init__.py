"""A small Django project. It keeps its database in the working folder."""
