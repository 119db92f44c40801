"""Flags and configuration files, and the errors that are rejected before Spark starts."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from dbscan_spark.job import values
from dbscan_spark.job.arguments import COMMANDS, parse_arguments
from dbscan_spark.job.cli import main
from dbscan_spark.job.config import resolve
from dbscan_spark.job.redact import list_secrets, redact_message, redact_settings
from dbscan_spark.job.session import Session
from dbscan_spark.job.settings import OPTIONS, format_flag
from tests.job_runs import FLAGS, command, snapshot_files  # noqa: F401

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def run_rejected(command, monkeypatch):  # noqa: F811
    """Run a command that must fail without starting Spark and without changing any file."""
    monkeypatch.setattr(Session, "is_private", True)
    monkeypatch.setattr(Session, "spark", property(lambda _: pytest.fail("Spark was needed")))
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)

    def run_command(line, code=2):
        files_before = snapshot_files()
        error = command(line, code).error
        assert snapshot_files() == files_before
        return error

    return run_command


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.csv out.csv --columns x,y", "--eps is needed"),
        ("in.csv out.csv --eps 1", "--columns x,y"),
        (f"in.csv {FLAGS}", "needs OUTPUT"),
        (f"in.csv in.parquet out.csv {FLAGS}", "put quotes around a glob"),
        (f"in.csv out.csv {FLAGS} --min-sample 3", "did you mean '--min-samples'?"),
        (f"in.csv out.csv {FLAGS} --min-samples 2.5", "--min-samples takes a non-negative integer"),
        (f"in.csv out.csv {FLAGS} --eps -1", "--eps must be a finite number above 0"),
        (f"in.csv out.csv {FLAGS} --eps 50m", "only --metric haversine measures in meters"),
        (f"in.csv out.csv {FLAGS} --metric haversine --eps 0.00000785", "Pass --eps 50m"),
        (f"in.csv out.csv {FLAGS} --time-eps 2h", "--time and --time-eps go together"),
        (f"in.csv out.csv {FLAGS} --encoding klingon", "--encoding takes an encoding"),
        (f"in.csv out.csv {FLAGS} --columns x,yy", "no column 'yy'; did you mean 'y'?"),
        (f"in.csv out.csv {FLAGS} --changes c.csv", "--changes needs --previous"),
        (f"in.csv out.csv {FLAGS} --previous gone", "there is no model at gone"),
        (f"in.csv out.csv {FLAGS} --plot out.bmp", "must end in .png"),
        (f"in.csv out.xlsx {FLAGS}", "cannot write .xlsx"),
        (f"gone.csv out.csv {FLAGS}", "there is no input at gone.csv"),
        (f"in.csv in.parquet {FLAGS}", "exists; pass --overwrite"),
        (f"in.csv ./in.csv {FLAGS} --overwrite", "overlaps the input"),
        (f"in.csv . {FLAGS} --overwrite", "overlaps the input"),
        (f"'*.csv' out.csv {FLAGS}", "overlaps the input"),
        (f"in.csv out {FLAGS} --summary out/summary.csv", "which this run also writes"),
    ],
)
def test_invalid_flag_is_reported(run_rejected, arguments, message):
    assert message in run_rejected(f"cluster {arguments}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min_sample = 3", "unknown key 'min_sample'; did you mean 'min_samples'?"),
        ("overwrite = 'no'", "'overwrite' takes true or false"),
        ("eps = ", "not valid TOML"),
        ("[conf]\neps = 1", "'eps' is inside [conf]"),
        ("input_option.password = '${NO_SUCH_VARIABLE}'", "NO_SUCH_VARIABLE is not set"),
    ],
)
def test_invalid_config_file_is_reported(run_rejected, text, message):
    Path("job.toml").write_text(text)
    assert message in run_rejected(f"cluster in.csv out.csv {FLAGS} --config job.toml")


@pytest.mark.parametrize(
    ("array", "code", "message"),
    [
        (np.array([[{}]], object), 3, "plain numbers"),
        (np.zeros(4), 3, "shape (4,)"),
        (np.zeros((2, 2), complex), 3, "complex"),
        (np.zeros((1, 100_000)), 2, "dimensions"),
    ],
)
def test_invalid_array_is_reported(run_rejected, array, code, message):
    np.save("in.npy", array)
    assert message in run_rejected("cluster in.npy out.npy --eps 1", code)


def test_array_above_size_limit_is_rejected(run_rejected, monkeypatch):
    monkeypatch.setattr("dbscan_spark.io.read.npy.MAX_VALUES", 5)
    np.save("in.npy", np.zeros((3, 2)))
    assert "the limit for .npy is 5" in run_rejected("cluster in.npy out.npy --eps 1")


def test_flags_override_config_file_and_dates_are_expanded(tmp_path):
    (file := tmp_path / "job.toml").write_text(
        'input = "in/{date-1:%Y/%m/%d}/{a,b}"\nwhere = "day = \'{date}\'"\neps = 1\n'
        "min-samples = 7\n[conf]\nspark.a = 1\nspark.b = true"
    )
    flags = {"eps": "1.1km", "run_date": "2024-03-01", "conf": ["spark.a=2"]}
    settings = resolve(str(file), flags, OPTIONS)
    assert (settings.input, settings.where) == ("in/2024/02/29/{a,b}", "day = '2024-03-01'")
    assert (settings.eps.value, settings.min_samples) == (1100, 7)
    assert settings.conf == {"spark.a": "2", "spark.b": "true"}


def test_short_distance_with_a_unit_is_not_taken_for_radians():
    settings = resolve(None, {"metric": "haversine", "eps": "0.01mm"}, OPTIONS)
    assert settings.params().eps == 0.00001


def test_units_and_column_names_are_parsed():
    assert [values.parse_duration(t).value for t in ("90s", "15min", "2h", 4)] == [90, 900, 7200, 4]
    assert [values.parse_distance(t).value for t in ("50m", "1.5 km", "1e-3")] == [50, 1500, 0.001]
    assert values.parse_column_names("x, `a,b`,3") == ("x", "a,b", "3")


def test_credentials_are_hidden(monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter2")
    flags = {
        "input": "s3a://key:hunter2@bucket/points?signature=hunter2",
        "remote": "sc://host/;token=hunter2",
        "input_option": ["pw=${PASSWORD}", "url=jdbc:oracle:thin:me/hunter2@db", "fetchsize=500"],
    }
    settings = resolve(None, flags, OPTIONS)
    assert settings.input_option["pw"] == "hunter2"
    redacted = json.dumps(redact_settings(settings))
    assert "hunter2" not in redacted and "bucket/points" in redacted and "500" in redacted
    assert redact_message("login hunter2 failed", list_secrets(settings)) == "login *** failed"


@pytest.mark.parametrize(
    "flags",
    [
        {"input": "s3a://key:hunter2@bucket/points"},
        {"input": "https://host/points?a=b&signature=hunter%32"},
        {"remote": "sc://host/;token=hunter2;user_id=me"},
        {"input_option": ["url=jdbc:postgresql://host/db?password=hunter2"]},
        {"conf": ["spark.my.pem=first line\nhunter2\nlast line"]},
    ],
)
def test_part_of_a_credential_is_hidden_when_quoted_alone(flags):
    secrets = list_secrets(resolve(None, flags, OPTIONS))
    assert redact_message("rejected 'hunter2'", secrets) == "rejected '***'"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"cluster in.csv out.csv {FLAGS} --input-option user=me password=hunter2", "repeat"),
        (f"cluster {FLAGS} --input-option user=me password=hunter2 out.csv", "repeat"),
        (f"cluster in.csv {FLAGS} --conf=spark.user=me spark.my.pass=hunter2", "repeat"),
        (f"cluster in.csv out.csv {FLAGS} --conf spark.my.pass= hunter2", "too many arguments"),
        (f"cluster in.csv out.csv {FLAGS} --conf hunter2", "takes KEY=VALUE"),
        (f"cluster in.csv out.csv {FLAGS} --password=hunter2", "no option --password"),
        (f"cluster in.csv out.csv {FLAGS} --password hunter2", "no option --password"),
        (f"cluster in.csv out.csv {FLAGS} -phunter2", "too many arguments"),
        ("password=hunter2 cluster", "must be one of cluster"),
    ],
)
def test_unassigned_argument_is_not_echoed(run_rejected, line, message):
    error = run_rejected(line)
    assert message in error and "hunter2" not in error


def test_partition_path_is_not_taken_for_a_pair():
    arguments = "cluster --conf spark.a=1 pings/day=1 --conf spark.b=2 ./day=2 --eps 1"
    _, settings = parse_arguments(arguments.split())
    assert (settings.input, settings.output) == ("pings/day=1", "./day=2")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_in_the_help_and_the_manual(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    pages = (ROOT / "docs" / f"{page}.md" for page in ("job", "input", "output"))
    manual = "".join(page.read_text(encoding="utf-8") for page in pages)
    flags = list(map(format_flag, COMMANDS[name].option_names))
    for text in (capsys.readouterr().out, manual):
        assert set(flags) <= set(re.findall(r"[\w-]+", text))
