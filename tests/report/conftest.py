"""Most of a report's time goes to its figures and to the choice of k, so only the tests of those run them in full."""

import contextlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from report_helpers import AGREEMENT, SEGMENT_NAMES, STEM

import duckclust
from duckclust.cli import main
from duckclust.plot.relations import format_call
from duckclust.report import figures
from duckclust.report.segmenters import fit


@pytest.fixture
def quick_choice(monkeypatch):
    """Try only k = 1 to 3, without the simulated reference sets."""

    def format_quick_call(function, source, k, arguments):
        if function == "choose_k":
            k, arguments = 3, arguments | {"indices": ["silhouette"]}
        return format_call(function, source, k, arguments)

    monkeypatch.setattr(fit, "format_call", format_quick_call)


@pytest.fixture
def no_figures(monkeypatch):
    for name in ("render_map", "render_profile_bars", "render_item_probabilities"):
        monkeypatch.setattr(figures, name, lambda *arguments: [])
    monkeypatch.setattr(figures, "render_indices", lambda con: "")


@pytest.fixture
def run_report(tmp_path, monkeypatch, quick_choice, no_figures):
    """Return a function that runs the command in `tmp_path`, and returns the page without figures."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        assert main(["report", *map(str, arguments), "--resamples", "2"]) == 0
        return Path("report.html").read_text(encoding="utf-8")

    return run_command


@pytest.fixture(scope="session")
def survey_directory(tmp_path_factory):
    """Has survey.sav, survey.parquet with the same rows, and the named model.parquet.

    Segment 2 has more graduates and the education code 3. A fifth of the rows answer `pets`, and 4% have `region` 9.
    """
    directory, rng = tmp_path_factory.mktemp("survey"), np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [300, 200, 100])
    centers = np.array([[1.5, 1.5, 4.5, 3], [4.5, 1.5, 1.5, 3], [3, 4.5, 3, 3]])
    answers = np.clip(np.rint(centers[truth] + rng.normal(0, 0.5, (600, 4))), 1, 5)
    frame = pd.DataFrame(answers, columns=["q1", "q2", "q3", "q4"]).assign(
        degree=np.where(rng.random(600) < np.where(truth == 1, 0.7, 0.25), 3, rng.integers(1, 3, 600)),
        tenure=np.where(rng.random(600) < np.where(truth == 2, 0.8, 0.3), "rents", "owns"),
        region=np.where(np.arange(600) < 24, 9, np.arange(600) % 2 + 1),
        age=np.tile(np.arange(20, 70), 12),
        pets=np.where(np.arange(600) % 5 == 0, 90.0 * (truth == 0) + rng.random(600), np.nan),
        persona=10.0 * (truth + 1),
        wt=np.tile([0.5, 1.0, 1.5], 200),
    )
    frame.loc[599, ["q1", "q2", "q3", "q4"]] = np.nan
    value_labels = {f"q{j}": dict(enumerate(AGREEMENT, 1)) for j in range(1, 5)}
    value_labels["degree"] = {1: "None", 2: "School", 3: "Graduate"}
    value_labels["persona"] = {10: "Savers", 20: "Explorers", 30: "Regulars"}
    labels = {f"q{j}": f"{STEM} - Statement <{j}>" for j in range(1, 5)} | {"degree": "Highest degree"}
    pyreadstat.write_sav(frame, directory / "survey.sav", column_labels=labels, variable_value_labels=value_labels)
    with duckclust.connect() as con, contextlib.chdir(directory):
        con.execute("COPY (FROM read_survey('survey.sav')) TO 'survey.parquet'")
        con.execute("CREATE TABLE model AS FROM cluster_fit('survey.sav', 3, columns := '^q', weights := 'wt')")
        con.execute("UPDATE model SET name = ?[cluster]", [SEGMENT_NAMES])
        con.execute("COPY model TO 'model.parquet'")
    return directory


@pytest.fixture
def survey(db, survey_directory):
    """A database with the tables survey and model."""
    for name in ("survey", "model"):
        db(f"CREATE TABLE {name} AS FROM '{survey_directory / name}.parquet'")
    return db
