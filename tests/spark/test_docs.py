"""The Python examples in the README and the docs run as written, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
README, DOCS = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))
_OTHER_PLATFORMS = ("%pip", "/Volumes/", "from airflow")


def list_examples(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [block for block in blocks if not any(word in block for word in _OTHER_PLATFORMS)]


@pytest.mark.slow
def test_the_readme_works_in_a_fresh_session_with_no_setting(tmp_path, monkeypatch):
    monkeypatch.delenv("SPARK_CONNECT_MODE_ENABLED", raising=False)
    monkeypatch.delenv("PYSPARK_PYTHON")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # activated
    (script,) = list_examples(README)
    table = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    rows = re.findall(r"(-?\d+)\| *(core|border|noise)\|", table)
    assert sorted(rows) == [("-1", "noise"), *[("0", "core")] * 3]
    assert not list(tmp_path.rglob("*.*"))


@pytest.mark.slow
@pytest.mark.parametrize("page", filter(list_examples, DOCS), ids=lambda page: page.name)
def test_examples_run(page, spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points = np.random.default_rng(0).normal(0, 0.3, (2, 100, 2)).tolist()
    df, new_rows = (spark.createDataFrame(rows, "x double, y double") for rows in points)
    names = {"spark": spark, "df": df, "new_rows": new_rows}
    for block in list_examples(page):
        # The JVM has a working directory of its own.
        exec(block.replace('"models/', f'"{tmp_path}/models/'), names)


@pytest.mark.parametrize("page", [README, *DOCS], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
