"""When an executor or a Python worker dies, the labels are identical, or the error has the fix."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

APPLICATION = Path(__file__).with_name("fault_injection.py")
STEPS = ("plan", "cluster", "merge", "label")
KILLS = [f"{target}:{step}" for target in ("python", "executor") for step in STEPS]
# Large inputs are packed, so that codec gets every kill, and the other one those of one step.
FAULTS = ["python:cluster", "executor:cluster", *(f"{kill}+packed" for kill in KILLS), "kill-all"]
FAULTS += ["kill-all+hdbscan"]
SCRATCH_FAULTS = [f"{fault}+scratch" for fault in [*FAULTS, "executor:link+packed+hdbscan"]]


@pytest.fixture(scope="module")
def inject_faults(cluster, build_package, tmp_path_factory):
    def run_application(faults, **conf):
        directory = tmp_path_factory.mktemp("faults")
        scratch, outcomes_path = directory / "scratch", directory / "outcomes.json"
        arguments = ["--py-files", build_package("--wheel") / "dbscan_spark.zip", APPLICATION]
        arguments += [outcomes_path, *faults, "--workers", *cluster.worker_pids]
        result = cluster.submit_application(*arguments, "--scratch", scratch, **conf)
        (directory / "driver.log").write_text(result.stdout + result.stderr)
        assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-2000:]
        assert not list(scratch.glob("*")), "scratch files remain after the application"
        return json.loads(outcomes_path.read_text())

    return run_application


@pytest.fixture(scope="module")
def kill_outcomes(inject_faults):
    return inject_faults([*FAULTS, *SCRATCH_FAULTS])


@pytest.mark.parametrize("fault", SCRATCH_FAULTS)
def test_kill_with_scratch_gives_identical_labels(kill_outcomes, fault):
    assert kill_outcomes[fault] == "identical"


def test_kill_without_scratch_fails_only_when_rows_are_lost(kill_outcomes):
    errors = {
        fault: kill_outcomes[fault] for fault in FAULTS if kill_outcomes[fault] != "identical"
    }
    # A single executor may hold no rows when it is killed.
    assert {"kill-all", "kill-all+hdbscan"} <= errors.keys()
    can_lose_rows = ("executor:cluster", "executor:merge", "executor:label", "kill-all")
    for fault, message in errors.items():
        assert fault.startswith(can_lose_rows), errors
        assert "executor was lost" in message and "scratch" in message


def test_dynamic_allocation_keeps_executors_that_hold_rows(inject_faults):
    settings = {"enabled": "true", "executorIdleTimeout": "2s", "shuffleTracking.timeout": "3s"}
    conf = {f"spark.dynamicAllocation.{key}": value for key, value in settings.items()}
    conf["spark.scheduler.minRegisteredResourcesRatio"] = 0
    assert inject_faults(["pause+scratch", "pause"], **conf) == {
        "pause+scratch": "identical, executors removed",
        "pause": "identical, executors kept",
    }
