"""From a raw export to segments, with no cleaning step.

The export is generated, not real. It has Qualtrics' three header rows and metadata columns, answers in words, a
0 to 10 scale with the refusal code 99, a tick box and a multi-select question. It is written to the path in the first
argument, or to a temporary directory.
"""

import csv
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import duckclust

AGREEMENT = ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"]
CHANNELS = np.array(["App", "Shop", "Website"])
LABELS = {
    "StartDate": "Start Date",
    "Progress": "Progress",
    "Duration (in seconds)": "Duration (in seconds)",
    "ResponseId": "Response ID",
    "Q1_1": "How far do you agree? - I compare prices",
    "Q1_2": "How far do you agree? - I wait for sales",
    "Q1_3": "How far do you agree? - I try new brands",
    "Q1_4": "How far do you agree? - I follow trends",
    "Q2": "How likely are you to recommend us?",
    "Q3": "Loyalty card",
    "Q4": "Where do you buy?",
    "Q5": "Region",
}
# By segment: the means of Q1_1 to Q2, and the probabilities of Q3 and of each channel.
SEGMENT_MEANS = np.array([[4.4, 4.3, 2.0, 1.8, 5.0], [2.0, 1.8, 4.4, 4.3, 7.0], [1.8, 2.0, 1.8, 2.0, 9.0]])
SEGMENT_PROBABILITIES = np.array([[0.2, 0.1, 0.4, 0.9], [0.2, 0.9, 0.3, 0.4], [0.9, 0.1, 0.9, 0.2]])


def write_export(path, row_count=600):
    rng = np.random.default_rng(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerows([LABELS, LABELS.values(), [json.dumps({"ImportId": name}) for name in LABELS]])
        for index, segment in enumerate(rng.choice(3, row_count, p=[0.5, 0.3, 0.2])):
            *answers, score = np.rint(rng.normal(SEGMENT_MEANS[segment], [0.7] * 4 + [1.5])).astype(int)
            selection_mask = rng.random(4) < SEGMENT_PROBABILITIES[segment]
            metadata = [f"2026-03-{1 + index % 28:02} 09:30:00", 100, rng.integers(90, 900), f"R_{index:06}"]
            words = ["Don't know" if rng.random() < 0.03 else AGREEMENT[np.clip(x, 1, 5) - 1] for x in answers]
            writer.writerow(
                [
                    *metadata,
                    *words,
                    99 if rng.random() < 0.05 else np.clip(score, 0, 10),
                    "I have one" if selection_mask[0] else "",
                    ";".join(CHANNELS[selection_mask[1:]]),
                    rng.choice(["North", "South", "West"]),
                ]
            )


def print_segments(path):
    con = duckclust.connect()
    print("How each column is read")
    query = 'SELECT "column", type, missing_values, reason FROM cluster_columns(?)'
    con.sql(query, params=[str(path)]).show(max_width=120)

    print("What sets each segment apart")
    con.execute("CREATE TABLE segments AS FROM kmeans(?, 3)", [str(path)])
    con.sql("""
        SELECT cluster, variable, level, round(mean, 1) AS mean, round(overall, 1) AS overall
        FROM cluster_profile(segments)
        QUALIFY rank() OVER (PARTITION BY cluster ORDER BY z DESC) <= 2 ORDER BY ALL
    """).show()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        export_path = Path(sys.argv[1] if len(sys.argv) > 1 else f"{directory}/generated_export.csv")
        write_export(export_path)
        print_segments(export_path)
