"""A fixture that reads a file as the command does."""

from contextlib import ExitStack

import pytest

from dbscan_spark.job.config import resolve
from dbscan_spark.job.context import CommandContext
from dbscan_spark.job.settings import OPTIONS

CLEAN = "zip,x,y\n00710,1.5,-2\nMühle,0.25,3\n"
ROWS = [("00710", 1.5, -2), ("Mühle", 0.25, 3)]
MANY = "zip,x,y\n" + "a,1,2\n" * 50_000  # longer than the head that gives the layout


@pytest.fixture
def read(spark, tmp_path):
    """Write `content` to `name`, read it with `flags`, and return the sorted rows of `action`."""

    def read_rows(content=None, name="in.csv", action=lambda frame: frame.collect(), **flags):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        settings = resolve(None, {"input": str(tmp_path / name), "columns": "x,y"} | flags, OPTIONS)
        with ExitStack() as cleanup:
            return sorted(map(tuple, action(CommandContext(settings, cleanup).read().frame)))

    return read_rows
