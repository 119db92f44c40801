"""Run each case's implementations one after another, and compare their labels."""

import sys
from pathlib import Path

from bench.case import Case
from bench.comparison import compare_labels, count_clusters
from bench.process import Implementation, ImplementationProcess, Result
from bench.suites import Suite
from bench.table import Row

_PACKAGE_TIMEOUT_SECONDS = 1800  # for implementations that are not peers


class Runner:
    """Measures each (implementation, case) once, even if several suites contain it."""

    def __init__(self, directory: Path, memory_limit: float, reference: Implementation):
        self.directory = directory
        self.memory_limit = memory_limit
        self.reference = reference  # gives the expected labels
        self.results: dict[tuple[Implementation, Case], Result] = {}
        self.processes: dict[Implementation, ImplementationProcess] = {}

    def measure_row(self, suite: Suite, case: Case) -> Row:
        row_count = case.row_count
        expected_path = self._measure_case(self.reference, case, suite.timeout).labels_path
        results = {
            implementation: self._measure_case(implementation, case, suite.timeout)
            for implementation in suite.implementations
            if row_count <= implementation.max_row_count
        }
        comparisons = {}
        for implementation, result in results.items():
            if result.labels_path and implementation != self.reference:
                paths, is_peer = (expected_path, result.labels_path), implementation.is_peer
                comparisons[implementation.name] = (
                    compare_labels(case, *paths, is_peer=is_peer) if expected_path else "unchecked"
                )
        return Row(case, results, expected_path and count_clusters(expected_path), comparisons)

    def close_processes(self, *, keep: set[Implementation]) -> None:
        for implementation in self.processes.keys() - keep:
            self.processes.pop(implementation).close()

    def _measure_case(self, implementation: Implementation, case: Case, timeout: float) -> Result:
        if (implementation, case) in self.results:
            return self.results[implementation, case]
        if implementation not in self.processes:
            self.processes[implementation] = ImplementationProcess(implementation, self.directory)
        timeout = timeout if implementation.is_peer else _PACKAGE_TIMEOUT_SECONDS
        result = self.processes[implementation].measure_case(case, timeout, self.memory_limit)
        if result.failure or not implementation.reuses_process:
            self.processes.pop(implementation).close()
        description = f"{case.workload} {case.row_count:,} {case.variation}".strip()
        outcome = result.failure or f"{result.seconds:.3f} s"
        print(f"{description}: {implementation.name} {outcome}", file=sys.stderr)
        self.results[implementation, case] = result
        return result
