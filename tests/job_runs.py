"""Small inputs for the command, and a way to run it in this process."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from dbscan_spark.job.cli import main

# With these flags: two clusters, the second with a border point, and one noise point.
FLAGS = "--columns x,y --eps 1 --min-samples 3"
POINTS = pd.DataFrame(
    {
        "id": range(8),
        "x": [0.0, 0.5, 0.0, 10.0, 10.5, 10.0, 11.4, 50.0],
        "y": [0.0, 0.0, 0.5, 10.0, 10.0, 10.5, 10.0, 50.0],
    }
)
CLUSTERS = [0, 0, 0, 1, 1, 1, 1, -1]
COUNTS = "8 rows, 2 clusters: 6 core, 1 border, 1 noise"


@dataclass
class CommandResult:
    out: str
    error: str  # the error message; empty after a success
    log: str  # the whole standard error


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command line beside in.parquet and in.csv.

    The function asserts that the exit code is `code`.
    """
    monkeypatch.chdir(tmp_path)
    POINTS.to_parquet("in.parquet")
    POINTS.to_csv("in.csv", index=False)

    def run_command(line, code=0):
        actual_code = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert actual_code == code, err
        # Exclude the progress log, and the JSON log of a session that the command did not start.
        error_lines = [line for line in err.splitlines() if not line.startswith(("[", "{"))]
        assert len(error_lines) == (code != 0), "a failure is one line"
        return CommandResult(out, "".join(error_lines), err)

    return run_command


def get_clusters(table):
    return table.sort_values("id")["cluster"].tolist()


def snapshot_files(directory="."):
    """Map every path below `directory`, including hidden ones, to its content."""
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}
