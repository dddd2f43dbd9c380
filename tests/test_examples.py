import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from somapoint.methods.fast.fitting import SCHEDULES

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example_finds_cells(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(SCHEDULES, "quick", replace(SCHEDULES["quick"], steps=100))
    runpy.run_path(str(example), run_name="__main__")
    assert int(re.search(r"^(\d+) cells", capsys.readouterr().out, re.MULTILINE)[1]) > 100
