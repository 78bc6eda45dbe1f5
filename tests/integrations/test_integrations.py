"""The SQLAlchemy plugin, in the real library."""

import pytest
import sqlalchemy as sa

from duckclust.cli.demo import PENGUINS
from duckclust.runtime.errors import ClusterError

SOURCE_QUERY = f"SELECT * FROM read_csv('{PENGUINS}', nullstr = 'NA')"
CLUSTER_SIZES_QUERY = "SELECT count(*) FROM segments WHERE cluster IS NOT NULL GROUP BY cluster ORDER BY cluster"


def test_sqlalchemy_registers_every_pooled_connection(tmp_path):
    engine = sa.create_engine(f"duckdb:///{tmp_path / 'f.db'}?plugin=duckclust")
    with engine.begin() as connection:
        connection.exec_driver_sql(f"CREATE TABLE penguins AS {SOURCE_QUERY}")
        connection.exec_driver_sql("CREATE VIEW segments AS FROM kmeans(penguins, 3, columns := '_mm$|_g$')")
    for _ in ("pooled", "reopened"):
        with engine.connect() as first, engine.connect() as second:
            for connection in (first, second, first):
                assert connection.scalars(sa.text(CLUSTER_SIZES_QUERY)).all() == [132, 123, 87]
                connection.rollback()
        engine.dispose()


def test_sqlalchemy_needs_duckdb():
    with pytest.raises(ClusterError, match="Use a duckdb:/// URL"):
        sa.create_engine("sqlite://?plugin=duckclust").connect()
