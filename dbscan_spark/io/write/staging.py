"""The publish protocol that paths and tables share.

An output has three names: `target`, which readers use; `staged`, which the run writes; and
`previous`, which holds the old output while it is replaced. Publishing moves `target` to `previous`
and `staged` to `target`. Subclasses make each move atomic or recoverable.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from dbscan_spark.errors import summarize_error

_logger = logging.getLogger("dbscan_spark")


class StagedOutput(ABC):
    """A path or a table that is replaced only by a complete result."""

    target: str
    staged: str
    previous: str
    _is_installing = False  # whether `target` may hold this run's data

    @abstractmethod
    def validate(self) -> None:
        """Raise ParameterError if `target` exists and must not be replaced."""

    @abstractmethod
    def reserve(self, cleanup: ExitStack) -> None:
        """Make `staged` writable, and recover from an interrupted publish."""

    @abstractmethod
    def prepare(self) -> None:
        """Add metadata to `staged`, including what it inherits from the old output."""

    @abstractmethod
    def _exists(self, name: str) -> bool: ...

    @abstractmethod
    def _move(self, source: str, destination: str) -> None: ...

    @abstractmethod
    def _remove(self, name: str) -> None: ...

    def back_up(self) -> None:
        """Move the old output, if any, to `previous`."""
        if self._exists(self.target):
            self._move(self.target, self.previous)

    def install(self) -> None:
        """Move the staged output to `target`, keeping the old one for a rollback."""
        self.back_up()
        self._is_installing = True
        self._move(self.staged, self.target)

    def uninstall(self) -> None:
        """Remove from `target` whatever `install` moved there."""
        if self._is_installing and not self._exists(self.staged):
            self._move(self.target, self.staged)

    def recover(self) -> None:
        """Restore the old output if a publish was interrupted between its two moves."""
        if self._exists(self.previous) and not self._exists(self.target):
            self._move(self.previous, self.target)

    def remove_backup(self) -> None:
        self._remove(self.previous)


def publish_outputs(outputs: Sequence[StagedOutput], marker: StagedOutput | None = None) -> None:
    """Publish `outputs` in order. After an error, roll all of them back and raise that error.

    Args:
        outputs: Reserved outputs whose staged data is complete.
        marker: A file that tells readers that `outputs` are complete. It is absent while they
            change, and is published last.
    """
    outputs = [*outputs, marker] if marker else outputs
    for output in outputs:
        output.validate()
        output.prepare()
        output.remove_backup()
    try:
        if marker:
            marker.back_up()
        for output in outputs:
            output.install()
    except BaseException:
        with log_failure("the rollback failed, and the next run will complete it"):
            for output in reversed(outputs):
                output.uninstall()
            for output in outputs:
                output.recover()
                output.remove_backup()
        raise
    for output in outputs:
        with log_failure(f"cannot remove {output.previous}"):
            output.remove_backup()


@contextmanager
def log_failure(message: str) -> Iterator[None]:
    """Log an error of a cleanup step, so that it replaces neither the result nor its cause."""
    try:
        yield
    except Exception as error:
        _logger.warning("%s: %s", message, summarize_error(error))
