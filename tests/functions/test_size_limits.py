"""An argument above its size limit is rejected with an error that names it."""

import pytest

LARGE_SOURCE = "'SELECT sin(i) AS x FROM range(300000) r(i)'"


@pytest.mark.parametrize("k", ["100000000", "[2, 100000000]"])
def test_choose_k_limits_k_at_bind_time(db, k):
    db.assert_query_error(f"DESCRIBE FROM choose_k(penguins, {k})", "k is 100000000.*10,000")


@pytest.mark.parametrize("call", ["clara({}, 3", "cluster_fit({}, 3, method := 'clara'"])
def test_sample_size_is_limited(db, call):
    query = f"FROM {call.format(LARGE_SOURCE)}, sample_size := 900000)"
    db.assert_query_error(query, "sample_size is 900,000.*200,000.*sample_size := 200000")


def test_prototypes_are_limited(db):
    query = f"FROM hclust({LARGE_SOURCE}, 3, prototypes := 500000)"
    db.assert_query_error(query, "prototypes is 500,000.*250,000.*prototypes := 250000.*max_rows := 300000")


def test_a_sample_size_above_the_row_count_uses_all_rows(db):
    query = "SELECT cluster FROM clara(smooth, 3, sample_size := {})"
    assert db(query.format(900_000)) == db(query.format(1000))
