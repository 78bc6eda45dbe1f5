"""The JSON keys of format 2, and the registration of a new model kind."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest

from duckclust.functions.catalog import FUNCTIONS
from duckclust.models.model import Model, Prediction
from duckclust.models.registry import MODEL_CLASSES


@pytest.mark.parametrize("arguments", ["seed := 0", "metric := 'mahalanobis', missing := 'mean', ordinal := ['year']"])
def test_spec_has_the_keys_of_format_2(db, arguments):
    [(version, text)] = db(f"SELECT format, spec FROM cluster_fit(penguins, 1, {arguments})")
    spec = json.loads(text)
    assert version == 2
    assert " ".join(spec) == (
        "fit group_types group method options inputs k undefined ranks shift factor fill whitening "
        "cluster point center reference crc"
    )
    assert " ".join(spec["options"]) == (
        "metric p scale row_scale missing min_answered weights by categorical ordinal "
        "levels missing_values transform column_weights typing_version"
    )
    assert spec["inputs"][0] == {"name": "bill_length_mm", "sql_type": "DOUBLE", "role": "number"}


@dataclass
class SignModel(Model):
    kind = "sign"
    centers: np.ndarray

    @classmethod
    def from_fit(cls, group, result, specs, context):
        return cls(np.array([[-1.0], [1.0]]))

    @classmethod
    def from_dict(cls, stored, options):
        return cls(np.array([cluster["center"] for cluster in stored["clusters"]]))

    def to_dict(self):
        return {"clusters": [{"center": center} for center in self.centers.tolist()]}

    def predict(self, rows, cancel_flag):
        return Prediction((rows[:, 0] > 0).astype(np.int32), {})

    def to_sql(self, parameters):
        return "1 + (__x[1] > 0)::INTEGER"


def test_a_registered_model_kind_is_stored_and_applied(db, monkeypatch):
    monkeypatch.setitem(MODEL_CLASSES, "sign", SignModel)
    methods = FUNCTIONS["cluster_fit"].methods
    monkeypatch.setitem(
        vars(FUNCTIONS["cluster_fit"]), "methods", [replace(method, model_kind="sign") for method in methods]
    )
    db("CREATE TABLE t AS SELECT unnest([-1, 1, 50, NULL]) AS x; CREATE TABLE m AS FROM cluster_fit(t, 2)")
    assert db.fetch_column("SELECT cluster FROM cluster_predict(t, m)") == [1, 2, 2, None]
    assert db.fetch_column(f"SELECT {db.fetch_value('FROM cluster_sql(m)')} FROM t") == [1, 2, 2, None]
