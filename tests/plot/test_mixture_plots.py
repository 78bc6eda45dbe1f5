import numpy as np
import pytest

from duckclust import plot

from helpers import generate_answers

FIT_QUERY = "FROM cluster_fit(t, 2, method := 'latent_class', nstart := 2, columns := '^x|owns'{})"


@pytest.fixture(autouse=True)
def create_model(db):
    rows = generate_answers(200, 3, k=2)
    db.create_table("t", rows, owns=rows[:, 0] > 3, g=np.arange(200) % 2)
    db(f"CREATE TABLE m AS {FIT_QUERY.format('')}")


def test_item_plot_draws_each_probability_in_its_class_color(db):
    ax = plot.item_probabilities(db.con.sql("FROM cluster_parameters(m)")).axes[0]
    for cluster in (1, 2):
        labels, values = zip(
            *db(f"""SELECT variable || ' = ' || level, value FROM cluster_parameters(m)
                    WHERE cluster = {cluster} AND parameter = 'probability' AND level <> 'false'"""),
            strict=True,
        )
        lines = [line for line in ax.lines if line.get_color() == plot.color(cluster)]
        assert tuple(np.concatenate([line.get_xdata() for line in lines])) == values
        assert tuple(label.get_text() for label in ax.get_yticklabels()) == labels


def test_item_plot_keeps_whole_items_within_max_levels(db):
    ax = plot.item_probabilities(db.con.sql("FROM cluster_parameters(m)"), max_levels=1).axes[0]
    assert ax.figure.get_suptitle() == "The 1 of 4 items that differ most."


def test_item_plot_rejects_groups_and_models_without_items(db):
    for query, message in {FIT_QUERY.format(", by := 'g'"): "g = ", "FROM cluster_fit(t, 2)": "latent_class"}.items():
        db(f"CREATE OR REPLACE TABLE m AS {query}")
        with pytest.raises(ValueError, match=message):
            plot.item_probabilities(db.con.sql("FROM cluster_parameters(m)"))


@pytest.mark.parametrize("query", ["FROM cluster_predict(t, m)", "FROM gmm(t, 2, columns := '^x', nstart := 2)"])
def test_membership_plot_takes_a_mixture(db, query):
    ax = plot.membership(db.con.sql(query)).axes[0]
    assert len(ax.patches) == 4
    np.testing.assert_allclose(ax.patches[-1].get_data().values, 1)
