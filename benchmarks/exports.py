"""Word answers and CSV exports."""

import tempfile
from pathlib import Path

import duckdb

from benchmarks import data, peers
from benchmarks.harness import Case, load_table

AGREEMENT = ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"]
SELECT_WORDS = f"SELECT {AGREEMENT}[COLUMNS('(.*)')] AS '\\1' FROM t"
_generate_answers = data.make_generator(data.generate_survey, 10**6, 40)


def _make_csv_case(path, has_words):
    def generate_data():
        matrix, extra_columns = _generate_answers()
        if not path.exists():  # The first worker writes it before the others start.
            with duckdb.connect() as connection:
                load_table(connection, matrix, extra_columns)
                connection.sql(SELECT_WORDS if has_words else "FROM t").write_csv(str(path))
        return matrix, extra_columns

    def run_peer(x, extra_columns):
        import pandas as pd
        from sklearn.cluster import KMeans
        from sklearn.preprocessing import scale

        frame = pd.read_csv(path, engine="pyarrow")
        if has_words:
            numbers = {word: index + 1 for index, word in enumerate(AGREEMENT)}
            frame = frame.apply(lambda column: column.map(numbers))
        return KMeans(8, n_init=10, random_state=0).fit(scale(frame.to_numpy(float))).labels_

    def run_duckclust(x, extra_columns):
        import duckclust

        path.touch()  # A new modification time invalidates the cached scan of the file.
        with duckclust.connect() as connection:
            return connection.execute("SELECT cluster FROM kmeans(?, 8)", [str(path)]).fetchnumpy()["cluster"]

    return Case(
        f"kmeans, CSV of 1M × 40 {'words' if has_words else 'numbers'}",
        generate_data,
        run_duckclust,
        {"pandas and scikit-learn": run_peer},
        peers.compute_sum_of_squares,
    )


def generate_cases():
    yield Case(
        "kmeans, table of 1M × 40 words",
        _generate_answers,
        "SELECT cluster FROM kmeans(words, 8)",
        {"duckclust on the numbers": "SELECT cluster FROM kmeans(t, 8)"},
        peers.compute_sum_of_squares,
        setup=f"CREATE TABLE words AS {SELECT_WORDS}",
    )
    with tempfile.TemporaryDirectory() as directory:
        yield _make_csv_case(Path(directory, "numbers.csv"), has_words=False)
        yield _make_csv_case(Path(directory, "words.csv"), has_words=True)
