"""A dbt-duckdb plugin. In the profile: `plugins: [{module: duckclust.integrations.dbt}]`."""

import duckdb
from dbt.adapters.duckdb.plugins import BasePlugin

import duckclust


class Plugin(BasePlugin):
    def configure_connection(self, conn: duckdb.DuckDBPyConnection) -> None:
        duckclust.register(conn)
