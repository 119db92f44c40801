"""Parse errors as a column, so that the pass that caches the rows also validates them."""

from collections.abc import Callable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dbscan_spark.errors import DataError
from dbscan_spark.io.read.files import url_to_path

ERROR = "_dbscan_error"  # null in a valid row


def make_row_error(
    message: str | Column, value: Column, fields: Column, *, is_keepable: bool
) -> Column:
    """Return a value for ERROR. `is_keepable` says whether --on-invalid keep accepts the row."""
    return F.struct(
        F.input_file_name().alias("url"),
        F.monotonically_increasing_id().alias("order"),
        F.lit(message).alias("message"),
        F.substring(value, 1, 200).alias("value"),
        fields.alias("fields"),
        F.lit(is_keepable).alias("is_keepable"),
    )


def raise_first_error(
    frame: DataFrame, input_name: str, locate_row: Callable[[str, list[str]], str] | None
) -> None:
    """Raise DataError if any row has an ERROR. `locate_row` gives the location of its fields."""
    errors = frame.select(ERROR).where(F.col(ERROR).isNotNull())
    error_count, error = errors.agg(F.count("*"), F.min(ERROR)).collect()[0]
    if not error_count:
        return
    path = url_to_path(error.url) or input_name
    fields = [field or "" for field in error.fields]
    # The URL is empty after the shuffle of a window function.
    location = locate_row(path, fields) if locate_row and error.url else path
    can_keep = error.is_keepable and error_count < frame.count()  # or no valid row would remain
    advice = ", or pass --on-invalid keep to mark such rows" if can_keep else ""
    total = f" ({error_count:,} rows are faulty)" if error_count > 1 else ""
    raise DataError(f"{location}: found {error.value!r}, but {error.message}{advice}{total}")
