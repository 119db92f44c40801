"""The user's DataFrame under positional column names, with the Column objects that they passed."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dbscan_spark.errors import ParameterError, summarize_error
from dbscan_spark.spark.features.columns import ColumnOrName, resolve_field


@dataclass(frozen=True)
class InputTable:
    """Each of `expressions` is a column after the input's, so it is evaluated once for a row."""

    rows: DataFrame  # c0, c1, ...
    names: list[str]  # of the input's columns
    expressions: list[Column]
    expression_names: list[str]

    @classmethod
    def from_frame(cls, df: DataFrame, arguments: Sequence[object]) -> InputTable:
        """Evaluate the Column objects among `arguments`."""
        names = all_names = df.columns
        if expressions := [each for each in arguments if isinstance(each, Column)]:
            try:
                df = df.select("*", *expressions)
                all_names = df.columns
            except Exception as error:
                raise ParameterError(f"a Column argument: {summarize_error(error)}") from error
            if len(all_names) != len(names) + len(expressions):
                raise ParameterError(f"each Column argument must be one column; got {expressions}")
        rows = df.toDF(*(f"c{index}" for index in range(len(all_names))))
        return cls(rows, names, expressions, all_names[len(names) :])

    def resolve(self, argument: ColumnOrName, parameter: str) -> tuple[Column, T.StructField]:
        """Return an expression over `rows`, and its field under the name that the user knows."""
        for index, expression in enumerate(self.expressions):
            if expression is argument:
                field = self.rows.schema[len(self.names) + index]
                column, name = F.col(field.name), self.expression_names[index]
                break
        else:
            name = argument  # type: ignore[assignment]
            column, field = resolve_field(self.rows, self.names, name, parameter)
        return column, T.StructField(name, field.dataType, metadata=field.metadata)

    def restore_names(self, result: DataFrame, *new_names: str) -> DataFrame:
        """In: the columns of `rows`, and new ones. Out: the input's columns, and `new_names`."""
        if self.expressions:
            result = result.drop(*self.rows.columns[len(self.names) :])
        return result.toDF(*self.names, *new_names)
