"""Tables that a release stored give the same results. `tests/stored/write_fixtures.py` wrote them."""

from pathlib import Path

import pytest

from helpers import is_close

STORED_DIRECTORY = Path(__file__).parent.parent / "stored"
FIT_PREFIXES = sorted(str(path).removesuffix("_model.parquet") for path in STORED_DIRECTORY.glob("*/*_model.parquet"))
every_stored_fit = pytest.mark.parametrize(
    "prefix", FIT_PREFIXES, ids=lambda prefix: str(Path(prefix).relative_to(STORED_DIRECTORY))
)


def test_the_fixtures_exist():
    assert len(FIT_PREFIXES) >= 10


@every_stored_fit
def test_a_stored_model_predicts_the_same_clusters_and_measures(db, prefix):
    measure = "loglik" if Path(prefix).name in ("gmm", "latent_class") else "distance"
    labels, model = f"'{prefix}_labels.parquet'", f"'{prefix}_model.parquet'"
    assert is_close(
        db(f"SELECT cluster, cluster_{measure} FROM cluster_predict({labels}, {model})"),
        db(f"SELECT predicted_cluster, predicted_{measure} FROM {labels}"),
    )


@every_stored_fit
def test_the_sql_of_a_stored_model_gives_the_same_clusters(db, prefix):
    labels = f"'{prefix}_labels.parquet'"
    expression = db.fetch_value(f"FROM cluster_sql('{prefix}_model.parquet')")
    assert db(f"SELECT {expression} FROM {labels}") == db(f"SELECT predicted_cluster FROM {labels}")


@every_stored_fit
def test_stored_settings_give_the_same_silhouette(db, prefix):
    labels = f"'{prefix}_labels.parquet'"
    assert is_close(db(f"SELECT silhouette FROM silhouette({labels})"), db(f"SELECT silhouette FROM {labels}"))


def test_a_stored_tree_gives_the_same_cuts(db):
    directory = STORED_DIRECTORY / "0.6.0"
    assert db(f"FROM cutree('{directory}/tree.parquet', [2, 4], by := 'region')") == db(
        f"FROM '{directory}/tree_cuts.parquet'"
    )


def test_a_model_of_format_1_emits_the_settings_of_its_release(db):
    prefix = STORED_DIRECTORY / "0.6.0" / "gower"
    labels, model = f"'{prefix}_labels.parquet'", f"'{prefix}_model.parquet'"
    assert db(f"SELECT DISTINCT cluster_settings FROM cluster_predict({labels}, {model})") == db(
        f"SELECT DISTINCT cluster_settings FROM {labels}"
    )
