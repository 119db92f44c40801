"""`dbscan-spark`: run one command, print its log, and return an exit code."""

import logging
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module
from types import FrameType

from dbscan_spark.job.arguments import parse_arguments
from dbscan_spark.job.failures import describe_failure
from dbscan_spark.job.redact import list_secrets, redact_message
from dbscan_spark.job.settings import Settings


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command as `dbscan-spark` does.

    Args:
        argv: The command's name and its arguments. Defaults to `sys.argv[1:]`.

    Returns:
        The exit code: 0 on success, 1 for a failure while running, 2 for bad arguments, 3 for bad
        data, and 4 for a failed quality check.
    """
    settings = Settings()
    try:
        with ExitStack() as cleanup:
            _install_sigterm_handler(cleanup)
            command, settings = parse_arguments(sys.argv[1:] if argv is None else argv)
            _install_log_handler(list_secrets(settings), cleanup)
            import_module(f"dbscan_spark.job.{command.module}").run(settings, cleanup)
    except (Exception, KeyboardInterrupt) as error:
        exit_code, message = describe_failure(error)
        trace = traceback.format_exc() if settings.verbose else ""
        report = f"{trace}dbscan-spark: error: {message}"
        print(redact_message(report, list_secrets(settings)), file=sys.stderr)
        return exit_code.value
    return 0


def _install_sigterm_handler(cleanup: ExitStack) -> None:
    """Handle a scheduler's SIGTERM like Ctrl-C, so that temporary files are removed."""

    def interrupt_run(signal_number: int, frame: FrameType | None) -> None:
        if callable(sigint_handler := signal.getsignal(signal.SIGINT)):
            sigint_handler(signal_number, frame)  # PySpark's also cancels the running jobs
        raise KeyboardInterrupt

    if threading.current_thread() is threading.main_thread():
        previous_handler = signal.signal(signal.SIGTERM, interrupt_run)
        cleanup.callback(signal.signal, signal.SIGTERM, previous_handler)


def _install_log_handler(secrets: list[str], cleanup: ExitStack) -> None:
    """Print the package's log to standard error as `[   1.2 s] message` until `cleanup` unwinds."""
    start_time = time.time()

    class ProgressFormatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            message = redact_message(super().format(record), secrets)
            return f"[{record.created - start_time:6.1f} s] {message}"

    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(ProgressFormatter())
    logger = logging.getLogger("dbscan_spark")
    cleanup.callback(logger.setLevel, logger.level)
    cleanup.callback(logger.removeHandler, handler)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
