"""Rounding error and underflow do not change scaling or distances."""

from decimal import Decimal
from itertools import combinations

import numpy as np
import pytest


def compute_minkowski(a, b, p, weights):
    terms = [
        (weight, Decimal(abs(x - y)) ** p)
        for x, y, weight in zip(a, b, weights.tolist(), strict=True)
        if not np.isnan(x - y)
    ]
    mean = sum(weight * power for weight, power in terms) / sum(weight for weight, _ in terms)
    return float((mean * len(a)) ** (Decimal(1) / p))


@pytest.mark.parametrize("p", [8, 9, 100, 5000])
@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("transpose", [False, True])
def test_minkowski_is_accurate_for_large_p(db, p, has_missing, transpose):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(5, 4500 if transpose else 6)) * [[1e-6], [1e-6], [1e-3], [1], [1e4]]
    if has_missing:
        rows[[0, 2], [1, 3]] = np.nan
    weights = rng.integers(1, 4, rows.shape[1]) if transpose else np.ones(6, int)
    if transpose:
        db.create_table("t", rows.T, w=weights)
    else:
        db.create_table("t", rows)
    arguments = f"metric := 'minkowski', p := {p}, scale := 'none'"
    arguments += ", transpose := true, weights := 'w'" * transpose
    expected = [compute_minkowski(a, b, p, weights) for a, b in combinations(rows, 2)]
    actual = db.fetch_array(f"SELECT distance FROM dist(t, {arguments}) ORDER BY a, b")
    np.testing.assert_allclose(actual, expected, rtol=1e-11)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "arguments", ["scale := 'zscore'", "scale := 'range'", "scale := 'mad'", "metric := 'mahalanobis'"]
)
def test_column_that_is_constant_up_to_rounding_scales_to_zero(db, dtype, arguments):
    amounts = np.random.default_rng(0).uniform(1, 9, (40, 3)).astype(dtype)
    percentages = 100 * amounts / amounts.sum(axis=1, keepdims=True)
    total = percentages.sum(axis=1)
    assert np.ptp(total) > 0
    db.create_table("t", percentages[:, :2], total=total)
    expected = db.fetch_array(f"SELECT distance FROM dist(t, columns := '^x', {arguments})")
    assert db.fetch_array(f"SELECT distance FROM dist(t, {arguments})") == pytest.approx(expected)


@pytest.mark.parametrize("scale", ["zscore", "range", "mad"])
@pytest.mark.parametrize(("offset", "unit"), [(1e15, 1), (0, 1e-20), (4e6, 0.125), (1e9, 2**-10)])
def test_small_real_spread_is_scaled(db, scale, offset, unit):
    values = np.array([[0.0], [1], [2], [4], [7]])
    db.create_table("t", offset + unit * values)
    db.create_table("u", values)
    query = "SELECT distance FROM dist({}, columns := ['x1'], scale := '{}')"
    assert db.fetch_array(query.format("t", scale)) == pytest.approx(db.fetch_array(query.format("u", scale)))


@pytest.mark.parametrize("offset", [0.0, -0.3])
def test_mad_at_rounding_error_uses_the_mean_deviation(db, offset):
    values = np.array([[0.1 + 0.2] * 4 + [0.3] * 4 + [8, 9]]).T + offset
    db.create_table("t", values)
    db.create_table("u", values.round(9))
    query = "SELECT max(distance) FROM dist({}, scale := 'mad')"
    assert db.fetch_value(query.format("t")) == pytest.approx(db.fetch_value(query.format("u")))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_row_spread_that_is_rounding_error_standardizes_to_zero(db, dtype):
    value = dtype(0.3)
    rows = np.array([[1, 2, 9, 1], [1, 3, 8, 1], [9, 2, 1, 4], [5, 5, 5, 5], [0, 0, 0, 0], [0, 0, 1e-20, 0]], dtype)
    rows[4] = value, value, np.nextafter(value, dtype(1)), np.nan
    db.create_table("t", rows)
    arguments = "t, 3, row_scale := 'zscore', scale := 'none'"
    labels, distances = db.fetch_array(f"SELECT cluster, cluster_distance FROM kmeans({arguments})").T
    assert (labels[4], distances[4]) == (labels[3], 0)
    assert labels[5] == labels[0] != labels[3]  # A small real spread is still scaled.
    db(f"CREATE TABLE m AS FROM cluster_fit({arguments})")
    assert db.fetch_column("SELECT cluster FROM cluster_predict(t, m)") == labels.tolist()
    assert db.fetch_column(f"SELECT {db.fetch_value('FROM cluster_sql(m)')} FROM t") == labels.tolist()
