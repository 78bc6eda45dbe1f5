"""Prediction."""

from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.harness import Case, load_table


class _ExportPredictor:
    """Fetches the table from DuckDB, scales it and predicts, with a model that is already fitted."""

    def __init__(self, matrix):
        import duckdb
        from sklearn.cluster import KMeans
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        self.con = duckdb.connect()
        self.model = make_pipeline(StandardScaler(copy=False), KMeans(8)).fit(matrix[:20_000])

    def predict_data_frame(self):
        return self.model.predict(self.con.sql("FROM t").df())

    def predict_batches(self):
        batches = self.con.sql("FROM t").to_arrow_reader(1 << 15)
        return [self.model.predict(batch.to_tensor().to_numpy().astype(float)) for batch in batches]


def _generate_data():
    return np.concatenate([data.generate_survey(10**6, part=part)[0] for part in range(10)]), {}


def _create_predictor(matrix):
    predictor = _ExportPredictor(matrix)
    load_table(predictor.con, matrix, {})
    return predictor


def _generate_coded_data(value_count, is_text):
    """100,000 rows of ten answers, and a column v with `value_count` distinct values."""
    rng = np.random.default_rng(0)
    codes = rng.integers(value_count, size=100_000)
    return rng.integers(1, 6, (len(codes), 10)), {"v": np.char.add("v", codes.astype(str)) if is_text else codes}


def _generate_sql_cases():
    for name, is_text, arguments in [
        ("ordinal levels", False, "ordinal := ['v'], nstart := 1"),
        ("nominal levels", True, "categorical := ['v'], method := 'clara', metric := 'gower'"),
        ("groups", True, "by := 'v', nstart := 1"),
    ]:
        for value_count in (10, 100, 1000):
            yield Case(
                f"cluster_sql, 100k, {value_count:,} {name}",
                partial(_generate_coded_data, value_count, is_text),
                "FROM query('SELECT ' || getvariable('rule') || ' AS cluster FROM t')",
                {},
                setup=f"CREATE TABLE m AS FROM cluster_fit(t, 4, {arguments}); "
                "SET VARIABLE rule = (FROM cluster_sql(m))",
            )


def generate_cases():
    yield Case(
        "cluster_predict, 10M",
        _generate_data,
        "SELECT cluster FROM cluster_predict(t, m)",
        {
            "scikit-learn on a data frame": lambda predictor, extra_columns: predictor.predict_data_frame(),
            "scikit-learn on Arrow batches": lambda predictor, extra_columns: predictor.predict_batches(),
        },
        preprocess=_create_predictor,
        setup="CREATE TABLE m AS FROM cluster_fit('FROM t LIMIT 20000', 8)",
    )
    yield from _generate_sql_cases()
