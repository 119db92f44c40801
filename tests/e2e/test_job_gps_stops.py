"""conf/gps_stops.toml and conf/gps_places.toml, on generated tracks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.job_runs import command  # noqa: F401
from tests.tracks import SITE_COUNT, find_sites, generate_track

# ruff: noqa: F811
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("spark")]
CONF = Path(__file__).resolve().parents[2] / "conf"
INTERVALS = [1, 5, 30, 60, 120]  # seconds between pings; one vehicle has each


def test_pings_become_stops_and_sites_with_stable_ids(command):
    rng = np.random.default_rng(0)
    tracks = [generate_track(rng, seconds).assign(vehicle=f"van{seconds}") for seconds in INTERVALS]
    Path("data/pings/day=2025-01-30").mkdir(parents=True)
    pings = pd.concat(tracks).sample(frac=1, random_state=0)
    pings.to_csv("data/pings/day=2025-01-30/pings.csv", index=False)
    command(f"cluster --config '{CONF}/gps_stops.toml' --run-date 2025-01-31")

    assert len(pd.read_parquet("out/pings")) == (pings.accuracy <= 30).sum()
    stops = pd.read_parquet("out/stops/day=2025-01-30")
    stops["true_site"], distances = find_sites(stops.centroid_lat, stops.centroid_lon)
    assert distances.max() < 25 and stops.radius.max() < 120 and stops.duration.min() >= 300
    sites_by_vehicle = stops.groupby("vehicle").true_site.apply(sorted).to_dict()
    assert set(sites_by_vehicle.pop("van120")) == set(range(SITE_COUNT))  # stops may be split
    assert sites_by_vehicle == {f"van{n}": list(range(SITE_COUNT)) for n in INTERVALS[:-1]}

    # Each day has the stops of other vehicles. Site 0 is absent on the second, so ids would shift.
    days = {
        "2025-02-01": stops.query("vehicle in ('van1', 'van120')"),
        "2025-02-02": stops.query("vehicle == 'van5' and true_site > 0"),
        "2025-02-03": stops.query("vehicle in ('van30', 'van60')"),
    }
    pairs = set()
    for index, (day, day_stops) in enumerate(days.items()):
        Path(f"out/stops/day={day}").mkdir()
        day_stops.to_parquet(f"out/stops/day={day}/stops.parquet", index=False)
        flags = f"--run-date 2025-02-0{index + 2}" + " --previous none" * (index == 0)
        out = command(f"cluster --config '{CONF}/gps_places.toml' {flags}").out
        visits = pd.read_parquet(f"out/visits/day={day}")
        pairs |= set(zip(visits.true_site, visits["place"], strict=True))
    assert len(pairs) == len({site_id for _, site_id in pairs}) == SITE_COUNT
    assert "changes: 7 continued, 1 returned" in out
    features = json.loads(Path("out/places/2025-02-03.geojson").read_text())["features"]
    assert [feature["properties"]["size"] for feature in features] == [2] * SITE_COUNT
