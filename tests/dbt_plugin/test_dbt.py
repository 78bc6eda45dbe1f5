"""The dbt plugin. It needs its own virtualenv (see .ci/run), so pytest runs it only by path."""

import os
import subprocess
import sys

import duckdb

from duckclust.cli.demo import PENGUINS

SOURCE_QUERY = f"SELECT * FROM read_csv('{PENGUINS}', nullstr = 'NA')"
CLUSTER_SIZES_QUERY = "SELECT count(*) FROM segments WHERE cluster IS NOT NULL GROUP BY cluster ORDER BY cluster"


def test_dbt_builds_models(tmp_path):
    files = {
        "dbt_project.yml": "{name: birds, profile: birds}",
        "profiles.yml": """
            birds:
              target: dev
              outputs:
                dev:
                  type: duckdb
                  path: birds.duckdb
                  threads: 2
                  plugins:
                    - module: duckclust.integrations.dbt
        """,
        "models/penguins.sql": SOURCE_QUERY,
        "models/segments.sql": """
            {{ config(materialized='table') }}
            SELECT * FROM kmeans('{{ ref("penguins") }}', 3, columns := '_mm$|_g$')
        """,
        "models/medoids.sql": """
            {{ config(materialized='table') }}
            WITH birds AS (FROM {{ ref("penguins") }}) FROM pam(birds, 2) WHERE cluster_medoid
        """,
    }
    (tmp_path / "models").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    result = subprocess.run(
        [sys.executable, "-c", "from dbt.cli.main import cli; cli()", "run", "--profiles-dir", "."],
        cwd=tmp_path,
        env=os.environ | {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    with duckdb.connect(tmp_path / "birds.duckdb") as plain_connection:
        assert plain_connection.execute(CLUSTER_SIZES_QUERY).fetchall() == [(132,), (123,), (87,)]
        assert plain_connection.execute("SELECT count(*) FROM medoids").fetchall() == [(2,)]
