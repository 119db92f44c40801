"""Map an exception to an exit code and a one-line message."""

import shlex
from enum import IntEnum

lazy from pyspark.errors import AnalysisException

from dbscan_spark.errors import DataError, DbscanError, ParameterError, format_keyword
from dbscan_spark.job.settings import OPTIONS, format_flag
lazy from dbscan_spark.spark.runtime.private_api import ErrorCause, list_error_causes


class ExitCode(IntEnum):
    RUN_FAILED = 1
    BAD_ARGUMENTS = 2
    BAD_DATA = 3
    QUALITY_CHECK_FAILED = 4


class CheckFailed(DbscanError):
    """A quality check rejected the result, so it is not published."""


# These hold prefixes of Spark's error conditions and of Java's class names.
_ARGUMENT_ERRORS = (
    *("DATA_SOURCE_NOT_FOUND", "INVALID_CONF_VALUE", "CODEC_NOT_AVAILABLE"),
    *("java.lang.ClassNotFoundException", "org.apache.hadoop.fs.UnsupportedFileSystemException"),
)
# These two have no condition and a generic class, so only their fixed message identifies them.
_ARGUMENT_MESSAGES = ("Could not parse Master URL", "No suitable driver")
_DATA_ERRORS = (
    *("FAILED_READ_FILE", "MALFORMED_RECORD", "MALFORMED_CSV_RECORD", "CAST_INVALID_INPUT"),
    *("CANNOT_MERGE_SCHEMAS", "UNABLE_TO_INFER_SCHEMA", "PARQUET_TYPE_"),
    *("org.apache.orc.FileFormatException", "com.univocity.", "com.fasterxml.jackson.core."),
    *("java.util.zip.", "org.apache.parquet.io.ParquetDecodingException"),
)
# Spark also reports these as FAILED_READ_FILE, although the file's content is not their cause.
_INFRASTRUCTURE_ERRORS = (
    *("FAILED_READ_FILE.FILE_NOT_EXIST", "java.io.FileNotFoundException", "java.nio.file."),
    *("java.io.InterruptedIOException", "java.net.", "javax.net.", "org.apache.hadoop.net."),
    *("org.apache.hadoop.hdfs.", "org.apache.hadoop.ipc.", "org.apache.hadoop.security."),
    *("org.apache.hadoop.fs.s3a.", "org.apache.hadoop.fs.azure", "software.amazon.", "com.google."),
)


def describe_failure(error: BaseException) -> tuple[ExitCode, str]:
    """Return the exit code for `error`, and a message that is not yet redacted."""
    match error:
        case KeyboardInterrupt():
            return ExitCode.RUN_FAILED, "interrupted"
        case ParameterError():
            return ExitCode.BAD_ARGUMENTS, _format_package_error(error)
        case DataError():
            return ExitCode.BAD_DATA, _format_package_error(error)
        case CheckFailed():
            return ExitCode.QUALITY_CHECK_FAILED, _format_package_error(error)
        case DbscanError():
            return ExitCode.RUN_FAILED, _format_package_error(error)
    causes = list_error_causes(error)
    message = _summarize_causes(causes)
    if _has_cause(causes, ("java.lang.OutOfMemoryError",)):
        advice = "raise spark.driver.memory or spark.executor.memory with --conf"
        return ExitCode.RUN_FAILED, f"out of memory: {message}; {advice}"
    if _has_cause(causes, _ARGUMENT_ERRORS) or any(text in message for text in _ARGUMENT_MESSAGES):
        return ExitCode.BAD_ARGUMENTS, message
    if _has_cause(causes, _DATA_ERRORS) and not _has_cause(causes, _INFRASTRUCTURE_ERRORS):
        return ExitCode.BAD_DATA, message
    if isinstance(error, AnalysisException):
        return ExitCode.BAD_ARGUMENTS, message
    return ExitCode.RUN_FAILED, f"{message} (--verbose shows the trace)"


def _has_cause(causes: list[ErrorCause], prefixes: tuple[str, ...]) -> bool:
    names = (name for cause in causes for name in (cause.class_name, cause.condition or ""))
    return any(name.startswith(prefixes) for name in names)


def _summarize_causes(causes: list[ErrorCause]) -> str:
    """Return one line of the innermost cause, after the path of the file that was being read."""
    cause = causes[-1]
    lines = cause.message.strip().splitlines() or [cause.class_name]
    # The message of a failed Python worker is its traceback, which ends with the exception.
    message = lines[-1 if cause.class_name.endswith("PythonException") else 0]
    path = next((cause.parameters["path"] for cause in causes if "path" in cause.parameters), "")
    return message if path in message else f"cannot read {path}: {message}"


def _format_package_error(error: DbscanError) -> str:
    return " ".join(error.format_message(_format_option).splitlines())


def _format_option(name: str, value: str | None = None) -> str:
    """Spell a parameter of the library as the flag that sets it, if there is one."""
    if name not in OPTIONS:
        return format_keyword(name, value)
    return format_flag(name) if value is None else f"{format_flag(name)} {shlex.quote(value)}"
