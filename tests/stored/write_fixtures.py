"""Write stored models, a tree and labelled tables, with the results that this release gives.

Run it once per release that changes a stored format, with that release installed:

    python tests/stored/write_fixtures.py

It writes to a directory named after the version. Existing directories are never written again.
"""

from pathlib import Path

import duckclust

CREATE_ROWS = """
CREATE TABLE rows AS
SELECT i AS id,
       if(i % 13 = 5, NULL, 1 + (i % 3 + hash(i, 1) % 3)::INT) AS q1,
       if(i % 17 = 3, NULL, 1 + (i % 3 * 2 + hash(i, 2) % 2)::INT % 5) AS q2,
       if(i % 19 = 7, 99, 1 + (hash(i, 3) % 5)::INT) AS q3,
       round(20 + i % 3 * 15 + 9 * sin(i), 2) AS spend,
       [round(sin(2 * i), 2), round(i % 3 + cos(i), 2)] AS embedding,
       ['Agree', 'Disagree', 'Neutral', 'NA'][1 + (hash(i, 4) % 4)::INT] AS opinion,
       ['Yes', 'No'][1 + (hash(i, 5) % 2)::INT] AS owns,
       if(i % 4 = 0, 'Tea', NULL) AS drink,
       ['small', 'medium', 'large'][1 + i % 3]::ENUM('small', 'medium', 'large') AS size,
       i % 5 < 2 AS member,
       ['north', 'south', NULL][1 + i // 7 % 3] AS region,
       DATE '2026-01-01' + (i % 2)::INT AS wave,
       ['Cold', 'Mild', 'Warm'][1 + (hash(i, 6) % 3)::INT] AS warmth,
       ['Acme', 'Bolt', 'Crux', NULL][1 + (hash(i, 7) % 4)::INT] AS brand,
       ['Tea;Juice', 'Tea', 'Coffee;Tea', 'Juice', 'Coffee;Juice;Tea'][1 + (hash(i, 8) % 5)::INT] AS drinks,
       0.5 + i % 4 / 3 AS wt
FROM range(120) AS r(i)
"""
NUMBERS = "columns := ['q1', 'q2', 'q3', 'spend']"
MIXED = "columns := ['q1', 'spend', 'opinion', 'owns', 'drink', 'size', 'member']"
SURVEY = "columns := ['q1..spend', 'opinion..drink', 'warmth..drinks'], levels := ['Cold', 'Mild', 'Warm']"
SIZE_LEVELS = "ordinal := ['size'], levels := {'size': ['small', 'medium', 'large']}"  # Parquet drops the ENUM.
FITS = {
    "groups": ("kmeans", f"{NUMBERS}, by := ['region', 'wave'], weights := 'wt'"),
    "row_scale": ("kmeans", f"{NUMBERS}, row_scale := 'zscore', scale := 'mad'"),
    "mahalanobis": ("kmeans", f"{NUMBERS}, metric := 'mahalanobis', missing := 'mean'"),
    "gower": ("pam", f"{MIXED}, metric := 'gower', {SIZE_LEVELS}, categorical := ['q1']"),
    "hamming": ("clara", f"{MIXED}, metric := 'hamming', exclude := ['spend']"),
    "ordinal": ("kmeans", f"{NUMBERS}, ordinal := ['q3', 'spend'], metric := 'manhattan'"),
    "ordinal_text": ("kmeans", "columns := ['spend', 'opinion'], ordinal := ['opinion']"),
    "correlation": ("kmeans", f"{NUMBERS}, metric := 'correlation', row_scale := 'center'"),
    "vector": ("hclust", "columns := ['spend', 'embedding'], linkage := 'ward'"),
    "minkowski": ("pam", f"{NUMBERS}, metric := 'minkowski', p := 3, min_answered := 0.9"),
    "survey": ("kmeans", f"{SURVEY}, nstart := 3"),
    "log": ("kmeans", f"{NUMBERS}, transform := {{'spend': 'log'}}, column_weights := {{'q1': 2}}, missing := 'mean'"),
    "missing_codes": ("kmeans", f"{NUMBERS}, missing_values := {{'q1': [5], 'q3': []}}"),
    "weighted_gower": ("pam", f"{SURVEY}, metric := 'gower', column_weights := {{'brand': 3}}"),
    "gmm": ("gmm", f"{NUMBERS}, covariance := 'full', transform := {{'spend': 'log'}}, weights := 'wt'"),
    "latent_class": ("latent_class", f"{SURVEY}, by := 'wave'"),
}


def write_fixtures(directory):
    directory.mkdir()
    connection = duckclust.connect()

    def write_table(name, query):
        connection.execute(f"CREATE TABLE {name} AS {query}").fetchall()
        connection.execute(f"COPY {name} TO '{directory / name}.parquet'").fetchall()

    connection.execute(CREATE_ROWS).fetchall()
    for name, (method, arguments) in FITS.items():
        write_table(f"{name}_model", f"FROM cluster_fit(rows, 3, method := '{method}', {arguments})")
        connection.execute(f"CREATE OR REPLACE TABLE fit AS FROM {method}(rows, 3, {arguments})")
        connection.execute(f"COPY fit TO '{directory}/fit.parquet'").fetchall()
        measure = "loglik" if method in ("gmm", "latent_class") else "distance"
        write_table(
            f"{name}_labels",
            f"""SELECT labelled.*, predicted.cluster AS predicted_cluster,
                       predicted.cluster_{measure} AS predicted_{measure}
                FROM silhouette('{directory}/fit.parquet') AS labelled
                JOIN cluster_predict(rows, {name}_model) AS predicted USING (id)
                ORDER BY id""",
        )
    (directory / "fit.parquet").unlink()
    write_table("tree", f"FROM hclust_tree(rows, 'average', {NUMBERS}, by := 'region', id := 'id')")
    write_table("tree_cuts", "FROM cutree(tree, [2, 4], by := 'region')")


if __name__ == "__main__":
    write_fixtures(Path(__file__).parent / duckclust.__version__)
