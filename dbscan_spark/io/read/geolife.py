"""GeoLife's trajectories: USER/Trajectory/*.plt, each with six lines of preamble and no header."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from dbscan_spark.io.read.files import InputFiles, get_path_column
from dbscan_spark.io.read.row_errors import ERROR, make_row_error

COORDINATES = ("lat", "lon")
_FIELDS = (*COORDINATES, "code", "altitude", "days", "date", "time")
# Four titles, the track's style, and a number of points.
_PREAMBLE = r"^\W?[A-Za-z]|^\d+,\d+,\d+,[^,]*(,\d+){4}\s*$|^\d*\s*$"


def read_trajectories(spark: SparkSession, files: InputFiles) -> DataFrame:
    """Columns out: `user` and the fields as strings, and ERROR."""
    lines = spark.read.text(files.to_spark_paths(files.select_paths("plt")))
    line, fields = F.col("value"), F.col("fields")
    is_row = F.size(fields) == len(_FIELDS)
    lines = lines.withColumns({"fields": F.split(line, ","), "path": get_path_column()})
    user = F.regexp_extract("path", "([^/]+)/Trajectory/[^/]+$", 1)
    message = f"a row needs {len(_FIELDS)} fields. Complete or remove it"
    error = make_row_error(message, line, F.array(line), is_keepable=False)
    return lines.where(is_row | ~line.rlike(_PREAMBLE)).select(
        F.nullif(user, F.lit("")).alias("user"),
        *(F.get(fields, index).alias(name) for index, name in enumerate(_FIELDS)),
        F.when(~is_row, error).alias(ERROR),
    )
