"""A strawberry GraphQL server at /graphql, behind a cookie login."""

from tests.support.apps.base import App


class GraphQLApp(App):
    host = "graphql.localhost"

    def start(self):
        self.spawn_asgi("notes_graphql:application")

    def log_in(self, client):
        client.post("/login", content=self.password).raise_for_status()

    def query(self, document):
        with self.client() as client:
            self.log_in(client)
            return client.post("/graphql", json={"query": document}).raise_for_status().json()["data"]
