"""The tutorial's commands run, and give the workbook that it describes."""

import re
import runpy
import shlex
from pathlib import Path

from python_calamine import CalamineWorkbook

from duckclust.cli import main

ROOT = Path(__file__).parent.parent


def test_tutorial_ends_in_a_workbook_of_named_segments(tmp_path, monkeypatch, capfd):
    [script] = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8"), re.DOTALL)
    assert len(script.splitlines()) < 20
    monkeypatch.chdir(tmp_path)
    first_command, *commands = re.split(r"^duckclust ", script, flags=re.MULTILINE)
    _, example, export = shlex.split(first_command, comments=True)
    runpy.run_path(str(ROOT / example))["write_export"](Path(export))
    for command in commands:
        assert not main(shlex.split(command, comments=True)), command
    assert re.search(r"│ +3 │", capfd.readouterr().out)
    workbook = CalamineWorkbook.from_path("report.xlsx")
    assert {"Summary", "Crosstab", "Calculator", "Method"} <= set(workbook.sheet_names)
    assert "Trend seekers" in str(workbook.get_sheet_by_name("Summary", load_merged_cells=False).to_python())
    header, *rows = (
        CalamineWorkbook.from_path("respondents.xlsx").get_sheet_by_index(0, load_merged_cells=False).to_python()
    )
    answers = [row[header.index("Q1_1")] for row in rows if row[header.index("cluster_name")] == "Bargain hunters"]
    assert len(rows) == 600 and max(answers, key=answers.count) == "Agree"
