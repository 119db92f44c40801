"""Generate GPS tracks with known stops."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

SITE_COUNT = 8
# Metres north and east. Consecutive sites are 400 m to 3 km apart.
SITES = np.cumsum(
    [[0, 0], [400, 0], [0, 3000], [0, 500], [2000, 0], [600, 0], [0, 2500], [0, 450]], 0
)
_SPEEDS = [0.8, 12, 1.4, 4, 1.0, 8, 1.2]  # of each leg in m/s: walking, cycling and driving
_METERS_PER_DEGREE = np.array([111_195, 111_195 * np.cos(np.radians(52.5))])


def generate_track(rng, interval_seconds):
    """Return the pings of a visit to every site, with `true_site` (or -1) for each.

    Stops last 12 to 40 minutes. Each leg has a halt of up to 2 minutes, and every second leg then
    loses the signal for 10 minutes. Each stop loses it for 90 s. One ping in ten is inaccurate.
    """
    parts = []

    def add_part(start, end, seconds, site=-1, has_signal=True):
        positions = np.linspace(start, end, int(seconds))
        parts.append(np.column_stack([positions, np.tile([site, has_signal], (len(positions), 1))]))

    for site, position in enumerate(SITES):
        add_part(position, position, rng.uniform(315, 1150), site)
        add_part(position, position, 90, site, has_signal=False)
        add_part(position, position, rng.uniform(315, 1150), site)
        if site + 1 < SITE_COUNT:
            middle = (position + SITES[site + 1]) / 2
            seconds = np.linalg.norm(middle - position) / _SPEEDS[site]
            add_part(position, middle, seconds)
            add_part(middle, middle, rng.uniform(30, 120))
            add_part(middle, middle, 600 * (site % 2), has_signal=False)
            add_part(middle, SITES[site + 1], seconds)
    track = np.vstack(parts)
    track[:, :2] += lfilter([1], [1, -0.98], rng.normal(0, 1.5, (len(track), 2)), axis=0)  # 7.5 m
    times = np.cumsum(interval_seconds * rng.uniform(0.9, 1.1, len(track) // interval_seconds))
    times = times[times < len(track)]
    times = times[track[times.astype(int), 3] == 1]
    track = track[times.astype(int)]
    accuracy = rng.choice([10.5, 150], len(track), p=[0.9, 0.1])
    errors = rng.normal(0, 1, (len(track), 2)) * np.where(accuracy > 30, 150, 3)[:, None]
    lat, lon = ([52.5, 13.4] + (track[:, :2] + errors) / _METERS_PER_DEGREE).T
    seen = (
        (pd.Timestamp("2025-01-30 08:00") + pd.to_timedelta(times, "s")).round("ms").as_unit("ms")
    )
    return pd.DataFrame(
        {
            "lat": lat,
            "lon": lon,
            "seen": seen,
            "accuracy": accuracy,
            "true_site": track[:, 2].astype(int),
        }
    )


def find_sites(lat, lon):
    """Return the nearest site to each position, and the distance to it in metres."""
    positions = (np.column_stack([lat, lon]) - [52.5, 13.4]) * _METERS_PER_DEGREE
    distances = np.linalg.norm(positions[:, None] - SITES, axis=2)
    return distances.argmin(axis=1), distances.min(axis=1)
