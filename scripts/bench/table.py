"""Format results as Markdown tables."""

from dataclasses import dataclass
from statistics import geometric_mean

from bench.case import Case
from bench.process import Implementation, Result
from bench.suites import BASELINE_SUFFIX, Suite

_RATIO_HEADINGS = {"speed-up": "speed-up", "cost": "ratio", "first row": "ratio to the first row"}


@dataclass
class Row:
    case: Case
    results: dict[Implementation, Result]  # in the suite's order
    cluster_count: int | None
    comparisons: dict[str, str]  # each implementation's labels against those of dbscan_array

    @property
    def primary_result(self) -> Result:
        return next(iter(self.results.values()))


def format_markdown(title: str, rows: list[dict[str, str]]) -> str:
    header = list({name: None for row in rows for name in row})
    lines = [header, ["---"] * len(header), *([row.get(n, "") for n in header] for row in rows)]
    return f"\n### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def format_suite_table(suite: Suite, rows: list[Row]) -> str:
    text = format_markdown(suite.title, [_format_cells(suite, row, rows[0]) for row in rows])
    if (min_rows := suite.min_rows_for_mean) is not None:
        ratios = [_compute_ratio(suite, r, rows[0]) for r in rows if r.case.row_count >= min_rows]
        if ratios := list(filter(None, ratios)):
            scope = f" of {min_rows:,} rows and up" if min_rows else ""
            text += f"\nSpeed-up over the fastest peer in the {len(ratios)} cases{scope}: "
            text += f"geometric mean {geometric_mean(ratios):.2f}x, minimum {min(ratios):.2f}x.\n"
    return text


def _format_cells(suite: Suite, row: Row, first_row: Row) -> dict[str, str]:
    cells = {"workload": row.case.workload, "rows": f"{row.case.row_count:,}"}
    if row.case.variation or len(suite.variations) > 1:
        cells["variation"] = row.case.variation
    cells["clusters"] = "" if row.cluster_count is None else f"{row.cluster_count:,}"
    seconds_by_name = {}
    for implementation in suite.implementations:
        result = row.results.get(implementation, Result(failure="not run"))
        cells[f"{implementation.name}, s"] = result.failure or f"{result.seconds:.3g}"
        seconds_by_name[implementation.name] = result.seconds
        if implementation.name.endswith(BASELINE_SUFFIX):
            name = implementation.name.removesuffix(BASELINE_SUFFIX)
            ratio = _divide_seconds(seconds_by_name[name], result.seconds)
            cells[f"{name} / baseline"] = _format_ratio(ratio)
    if suite.ratio:
        cells[_RATIO_HEADINGS[suite.ratio]] = _format_ratio(_compute_ratio(suite, row, first_row))
    cells |= _format_resource_cells(suite, row) | row.primary_result.details
    distinct_comparisons = set(row.comparisons.values())
    if len(distinct_comparisons) == 1:
        return cells | {"labels": distinct_comparisons.pop()}
    return cells | {"labels": "; ".join(f"{k}: {v}" for k, v in row.comparisons.items())}


def _format_resource_cells(suite: Suite, row: Row) -> dict[str, str]:
    cells, primary = {}, row.primary_result
    if primary.worker_bytes and primary.seconds:
        cells["µs per row"] = f"{primary.seconds / row.case.row_count * 1e6:.2f}"
        cells["worker, MB"] = _format_megabytes(primary.worker_bytes)
        if suite.implementations[0].reuses_process:
            cells["driver, MB"] = _format_megabytes(primary.peak_bytes)
        return cells
    for implementation, result in row.results.items():
        if result.seconds:
            peak = _format_megabytes(result.peak_bytes)
            added = _format_megabytes(max(result.peak_bytes - result.loaded_bytes, 0))
            cells[f"{implementation.name}, MB"] = f"{peak} (+{added})"
    return cells


def _compute_ratio(suite: Suite, row: Row, first_row: Row) -> float | None:
    seconds = row.primary_result.seconds
    if suite.ratio == "first row":
        return _divide_seconds(seconds, first_row.primary_result.seconds)
    peer_results = (result for key, result in row.results.items() if key.is_peer)
    peer_seconds = min((result.seconds for result in peer_results if result.seconds), default=None)
    if suite.ratio == "speed-up":
        return _divide_seconds(peer_seconds, seconds)
    return _divide_seconds(seconds, peer_seconds)


def _divide_seconds(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def _format_ratio(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else ""


def _format_megabytes(byte_count: int) -> str:
    return f"{byte_count / 1e6:,.0f}"
