"""Validate the rows and the edges of `dbscan_graph`, and translate ids to vertices."""

from dataclasses import dataclass
from typing import NoReturn

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dbscan_spark.errors import DataError, Option, ParameterError
from dbscan_spark.spark.features.columns import cast_to_double, find_column_indexes, resolve_column
from dbscan_spark.spark.graph.pairs import MAX_VERTEX_COUNT
from dbscan_spark.spark.runtime.materialize import Materializer

_BROADCAST_BYTES_PER_ID = 32


@dataclass(frozen=True)
class GraphInput:
    rows: DataFrame  # the user's columns as c0, c1, ...
    id: Column
    weight: Column | None  # double
    edges: DataFrame  # `src`, `dst`, `distance`: double
    has_integer_ids: bool


@dataclass(frozen=True)
class Vertices:
    rows: DataFrame  # materialized: c0, c1, ... and `vertex`: bigint
    count: int
    id_offset: int | None  # set if every id is its vertex plus this


def read_graph(
    df: DataFrame, edges: DataFrame, id_col: str, weight: str | None, eps: float | None
) -> GraphInput:
    """Validate both schemas. Starts no Spark job."""
    rows, edge_rows = _rename_by_position("df", df), _rename_by_position("edges", edges)
    ids, id_type = resolve_column(rows, df.columns, id_col, "id_col")
    try:
        _ = rows.select(ids < ids).schema
    except AnalysisException as error:
        raise ParameterError(
            t"{Option('id_col')}: column {id_col!r} is {id_type.simpleString()}, which has no "
            t"order; use a column of numbers or strings"
        ) from error
    weights = None
    if weight is not None:
        resolved = resolve_column(rows, df.columns, weight, "weight")
        weights = cast_to_double("weight", weight, *resolved)

    has_integer_ids, ends = isinstance(id_type, T.IntegralType), []
    for name in ("src", "dst"):
        end, end_type = resolve_column(edge_rows, edges.columns, name, "edges")
        are_integers = has_integer_ids and isinstance(end_type, T.IntegralType)
        if not are_integers and end_type.simpleString() != id_type.simpleString():
            raise ParameterError(
                t"{Option('edges')}: column {name!r} is {end_type.simpleString()}, but "
                t"{id_col!r} is {id_type.simpleString()}; cast one to the type of the other"
            )
        ends.append(end.alias(name))
    distance = F.lit(0.0)
    if eps is not None or find_column_indexes(edges.columns, "distance"):
        if not find_column_indexes(edges.columns, "distance"):
            raise ParameterError(
                t"{Option('eps')} is {eps}, but {Option('edges')} has no column 'distance' among "
                t"{edges.columns[:50]}. Add it, or omit {Option('eps')} to use every pair"
            )
        resolved = resolve_column(edge_rows, edges.columns, "distance", "edges")
        distance = cast_to_double("edges", "distance", *resolved)
    selected = edge_rows.select(*ends, distance.alias("distance"))
    return GraphInput(rows, ids, weights, selected, has_integer_ids)


def rank_ids(graph: GraphInput, id_col: str, materializer: Materializer) -> Vertices:
    """Materialize the rows with their vertices, and validate their ids and weights."""
    rows = materializer.materialize(graph.rows.orderBy(graph.id).zipWithIndex("vertex"))
    offset = F.try_subtract(graph.id, "vertex") if graph.has_integer_ids else F.lit(None)
    weight = F.lit(1.0) if graph.weight is None else graph.weight
    is_valid_weight = F.coalesce((weight >= 0) & (weight < float("inf")), F.lit(False))
    statistics = rows.agg(
        F.count("*").alias("row_count"),
        F.count(graph.id).alias("id_count"),
        F.count(offset).alias("offset_count"),
        F.min(offset).alias("min_offset"),
        F.max(offset).alias("max_offset"),
        F.count_if(~is_valid_weight).alias("invalid_weight_count"),
    ).collect()[0]
    row_count = statistics.row_count
    if row_count > MAX_VERTEX_COUNT:
        raise DataError(
            f"df has {row_count:,} rows, and the limit is {MAX_VERTEX_COUNT:,}. Leave out the rows "
            "that are in no pair"
        )
    if null_count := row_count - statistics.id_count:
        raise DataError(
            t"{Option('id_col')}: {id_col!r} is null in {null_count:,} of {row_count:,} rows; "
            t"give every row an id"
        )
    if statistics.invalid_weight_count:
        row_id, value = rows.where(~is_valid_weight).select(graph.id, weight).head(1)[0]
        raise DataError(
            t"{Option('weight')} is missing, infinite or negative in "
            t"{statistics.invalid_weight_count:,} of {row_count:,} rows, for example {value} for "
            t"id {row_id!r}. Fix or filter them"
        )
    if statistics.offset_count == row_count and statistics.min_offset == statistics.max_offset:
        return Vertices(rows, row_count, statistics.min_offset)
    counts = rows.groupBy(graph.id.alias("id")).agg(F.count("*").alias("row_count"))
    for row_id, repeat_count in counts.where("row_count > 1").head(1):
        raise DataError(
            t"{Option('id_col')}: {id_col!r} is {row_id!r} in {repeat_count:,} rows; give every "
            t"row its own id"
        )
    return Vertices(rows, row_count, None)


def translate_edges(graph: GraphInput, vertices: Vertices, broadcast_bytes: int) -> DataFrame:
    """Out: the edges with `source` and `target`: int, which are null for an unknown id. Lazy."""
    edges = graph.edges
    ids = vertices.rows.select(graph.id.alias("id"), F.col("vertex").cast("int"))
    if graph.has_integer_ids and vertices.count * _BROADCAST_BYTES_PER_ID <= broadcast_bytes:
        ids = ids.hint("broadcast")
    for id_name, vertex_name in (("src", "source"), ("dst", "target")):
        if vertices.id_offset is None:
            edges = edges.join(ids.toDF(id_name, vertex_name), id_name, "left")
        else:
            row_id, first_id = F.col(id_name).cast("long"), vertices.id_offset
            is_known = row_id.between(first_id, first_id + vertices.count - 1)
            edges = edges.withColumn(vertex_name, F.when(is_known, (row_id - first_id).cast("int")))
    return edges


def select_neighbors(translated: DataFrame, eps: float | None) -> DataFrame:
    """Out: `source`, `target`, `distance` of the pairs within `eps`. A source of -1 is an error."""
    is_invalid = _has_unknown_id() | _has_invalid_distance()
    is_neighbor = F.lit(True) if eps is None else F.col("distance") <= eps
    return translated.where(is_neighbor | is_invalid).select(
        F.when(is_invalid, -1).otherwise(F.col("source")).alias("source"),
        F.coalesce("target", F.lit(-1)).alias("target"),
        "distance",
    )


def raise_for_invalid_edges(translated: DataFrame, id_col: str, invalid_count: int) -> NoReturn:
    """Raise a DataError, with an example unless a second evaluation of the edges has none."""
    example = ""
    for edge in translated.where(_has_unknown_id() | _has_invalid_distance()).head(1):
        cause = f"its distance is {edge.distance}"
        if edge.source is None or edge.target is None:
            cause = f"no row has {id_col} = {edge.src if edge.source is None else edge.dst!r}"
        example = f" For the pair ({edge.src!r}, {edge.dst!r}), {cause}."
    raise DataError(
        t"{Option('edges')}: {invalid_count:,} {'pair has' if invalid_count == 1 else 'pairs have'}"
        t" an unknown id, or a distance that is negative, null or NaN.{example} Fix or filter them"
    )


def _has_unknown_id() -> Column:
    return F.isnull("source") | F.isnull("target")


def _has_invalid_distance() -> Column:
    return F.isnull("distance") | F.isnan("distance") | (F.col("distance") < 0)


def _rename_by_position(parameter: str, df: DataFrame) -> DataFrame:
    if not hasattr(df, "sparkSession"):
        raise ParameterError(f"{parameter} must be a Spark DataFrame, got {type(df).__name__}")
    return df.toDF(*(f"c{index}" for index in range(len(df.columns))))
