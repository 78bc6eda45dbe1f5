"""Every example runs and prints the expected results."""

import json
import re
import runpy
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

EXAMPLES = Path(__file__).parent.parent / "examples"
EXPECTED_PATTERNS = {
    "penguins": [r"silhouette +│ +2 │ +0\.6223", r"dunn +│ +9 ", "Gentoo"],
    "survey": ["q_calm1 q_calm2 q_calm3 q_calm4", r"Reserved +│ +2 │ +0\.3"],
    "raw_export": [r"Q2 +│ number +│ \[99\.0\]", "added by the survey platform", r"1 │ Q1_1 "],
    "species": [r"average .* 1\.00"],
    "shoppers": [r"(?s)euclidean.*2 │ cooks +│ heavy.*correlation.*1 │ cooks +│ heavy"],
    "dissimilarities": ["Italian.*true"],
}


def test_every_example_is_listed():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == set(EXPECTED_PATTERNS)


@pytest.mark.parametrize("name", EXPECTED_PATTERNS)
def test_example_prints_expected_results(capfd, monkeypatch, name):
    monkeypatch.setattr("sys.argv", [name])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    stdout = capfd.readouterr().out
    for pattern in EXPECTED_PATTERNS[name]:
        assert re.search(pattern, stdout), stdout


def test_the_notebook_shows_progress_and_can_be_interrupted():
    cells = json.loads((EXAMPLES / "notebook.ipynb").read_text(encoding="utf-8"))["cells"]
    manager, client = start_new_kernel()
    outputs, statuses = [], []

    def record_output(message):
        outputs.append(json.dumps(message["content"]))
        if re.search(r"cluster_stability: resamples.*%\|", outputs[-1]) and "interrupt sent" not in outputs:
            outputs.append("interrupt sent")
            manager.interrupt_kernel()

    try:
        for code in ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"):
            reply = client.execute_interactive(code, output_hook=record_output, stop_on_error=False, timeout=180)
            statuses.append(reply["content"]["status"])
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert statuses == ["ok", "ok", "ok", "error", "ok"]
    assert "interrupt sent" in outputs
    assert any("image/png" in output for output in outputs)
    assert any("200000" in output for output in outputs[-3:])
