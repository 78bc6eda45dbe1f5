"""A survey with every type of question, for the tests of `duckclust report -o report.xlsx`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import duckclust
from duckclust.cli import main

# Wildcards, operators, formulas, markup, and levels that differ only in case or that look like numbers.
BRANDS = ["*", "a?c", "abc", "ABC", "~*", "<5", "=1+1", "{=A1}", "007", "7", "1-2", "_x0041_", 'say "hi"', "a.c", "12"]
OPTIONS = ["TV", "tv", "TV ads", "*", "=A1", "1"]
AGREEMENT = ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"]
INTEREST = ["1 - Not at all", "2", "3", "4", "5 - Extremely"]
QUESTIONS = ["rating", "spend", "agree", "interest", "=brand", "media", "owner", "ticked", "price", "code", "flag"]
BASIS_FLAGS = ["--columns", ",".join(QUESTIONS), "--categorical", "=brand,code", "--weights", "wt"]


def generate_survey(row_count, seed, missing_fraction=0.08):
    rng = np.random.default_rng(seed)
    segments = rng.choice(3, row_count, p=[0.45, 0.35, 0.2])

    def draw_indices(level_count, shift):
        positions = ((segments + shift) % 3 + 0.5) / 3 + rng.normal(0, 0.25, row_count)
        return np.clip((positions * level_count).astype(int), 0, level_count - 1)

    def draw_levels(levels, shift, non_answers=()):
        values = [levels[index] for index in draw_indices(len(levels), shift)]
        return add_missing(values, non_answers)

    def add_missing(values, non_answers=()):
        markers = [None, *non_answers]
        return [markers[rng.integers(len(markers))] if rng.random() < missing_fraction else value for value in values]

    selections = rng.random((row_count, len(OPTIONS))) < 0.2 + 0.5 * (np.arange(len(OPTIONS)) % 3 == segments[:, None])
    media = [rng.choice([";", "; "]).join(np.array(OPTIONS)[mask]) or None for mask in selections]
    prices = 600 + 400 * draw_indices(9, 1) + rng.integers(100, size=row_count) / 4
    columns = {
        "id": np.arange(row_count) + 1,
        "rating": draw_levels([0, 1, 2, 3, 4, 5], 0, [99, -9]),
        "spend": add_missing((20 * segments + rng.normal(0, 14, row_count)).round(2).tolist()),
        "agree": draw_levels(AGREEMENT, 1, ["Don't know", "I prefer not to say", " AGREE ", "n/a"]),
        "interest": draw_levels(INTEREST, 2, ["99 - Refused"]),
        "=brand": draw_levels(BRANDS, 0, ["NA"]),
        "media": add_missing(media, ["N/A"]),
        "owner": draw_levels(["No", "Yes"], 1, ["Not sure"]),
        "ticked": [[None, "Selected"][index] for index in draw_indices(2, 2)],
        "price": add_missing([f"${price:,.2f}" for price in prices]),
        "code": draw_levels([0, 20, 30, 40], 2),
        "flag": draw_levels([False, True], 0),
        "education": draw_levels(["=School", "College", "Graduate"], 0),
        "children": [level if rng.random() < 0.15 else None for level in draw_levels(["Under 5", "5 to 12"], 1)],
        "region": rng.choice(["north", "south's [*]"], row_count),
        "segment": segments + 1,
        "wt": rng.lognormal(-0.05, 0.3, row_count),
    }
    return pa.table(columns)


def write_report(directory, survey, *flags):
    pq.write_table(survey, directory / "survey.parquet")
    path = directory / "report.xlsx"
    assert main(["report", str(directory / "survey.parquet"), "-o", str(path), "--resamples", "3", *flags]) == 0
    return path


def find_row(sheet, first_value):
    """Return the cells of the first row of an openpyxl sheet that starts with `first_value`."""
    return next(row for row in sheet.iter_rows() if row[0].value == first_value)


def connect_to_model(method_sheet):
    """Run the workbook's own SQL, which creates typing_model."""
    first_row = find_row(method_sheet, "The SQL")[0].row + 1
    con = duckclust.connect()
    con.execute("\n".join(row[0].value or "" for row in method_sheet.iter_rows(first_row))).fetchall()
    return con
