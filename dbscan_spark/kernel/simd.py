"""SIMD operations: one point against the consecutive points from `offset`, one lane each.

LLVM does not vectorize loops this short, so these intrinsics emit vector types directly. A vector
may extend past the last point by up to `MAX_LANES`; every array that they read is padded by that.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from dbscan_spark.kernel.compiler import cgutils, inline, intrinsic, ir, types

GRID_LANES = 8
MAX_LANES = 32
_AXES_BETWEEN_EXITS = 4

_I32, _I64 = ir.IntType(32), ir.IntType(64)


@inline
def get_lane_count(index: Any) -> int:
    return GRID_LANES if len(index.static_axes) else MAX_LANES


@inline
def make_lane_mask(index: Any, point_count: int) -> int:
    """Return the bitmask of the first `point_count` lanes."""
    return (1 << min(point_count, get_lane_count(index))) - 1


@intrinsic
def compare_lane_rdists(_: Any, index: Any, point: Any, offset: Any, bound: Any) -> Any:
    """Return masks of the lanes whose rdist to `point` is within `bound`, and is accepted."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, point_value, offset_value, bound_value = arguments
        vectors = _VectorBuilder(context, builder, index)

        def emit_difference(axis: Any) -> Any:
            row = vectors.get_row_pointer(values, "columns", axis)
            return builder.fsub(
                vectors.load(row, offset_value), vectors.load_splat(row, point_value)
            )

        thresholds = [bound_value, vectors.get_field(values, "accept_threshold")]
        masks = _emit_threshold_masks(vectors, values, emit_difference, thresholds)
        return context.make_tuple(builder, signature.return_type, masks)

    return types.UniTuple(types.int64, 2)(index, types.int64, types.int64, types.float64), generate


@intrinsic
def find_lanes_near_box(_: Any, index: Any, offset: Any, node: Any) -> Any:
    """Return the mask of the lanes that may have a neighbour in the box of `node`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, offset_value, node_value = arguments
        vectors = _VectorBuilder(context, builder, index)
        low, high = (
            vectors.get_row_pointer(values, name, node_value)
            for name in ("lower_bounds", "upper_bounds")
        )

        def emit_gap(axis: Any) -> Any:
            own_value = vectors.load(vectors.get_row_pointer(values, "columns", axis), offset_value)
            clamped = vectors.select_by(">", own_value, vectors.load_splat(low, axis))
            return builder.fsub(
                own_value, vectors.select_by("<", clamped, vectors.load_splat(high, axis))
            )

        return _emit_threshold_masks(
            vectors, values, emit_gap, [vectors.get_field(values, "reject_threshold")]
        )[0]

    return types.int64(index, types.int64, types.int64), generate


def _emit_threshold_masks(
    vectors: _VectorBuilder,
    index: Any,
    emit_difference: Callable[[Any], Any],
    thresholds: list[Any],
) -> list[Any]:
    """Emit the rdist of `emit_difference(axis)` and a mask for each threshold, largest first."""
    builder = vectors.builder
    norm, has_time = (
        vectors.get_static_length("static_norm"),
        vectors.get_static_length("static_has_time"),
    )
    element = vectors.context.get_value_type(vectors.get_field_type("columns").dtype)
    # In float64 each lane rounds exactly as `compute_distance` does. float32 is only a filter.
    flags = ("contract",) if element == ir.FloatType() else ()

    def emit_accumulate(total: Any, axis: Any) -> Any:
        difference = emit_difference(axis)
        if norm == 2:
            return builder.fadd(
                total, builder.fmul(difference, difference, flags=flags), flags=flags
            )
        size = vectors.take_absolute(difference)
        return builder.fadd(total, size) if norm == 1 else vectors.select_by(">", size, total)

    def emit_comparison(total: Any, threshold: Any) -> Any:
        threshold = threshold if threshold.type == element else builder.fptrunc(threshold, element)
        return vectors.to_bitmask(builder.fcmp_ordered("<=", total, vectors.splat(threshold)))

    total = vectors.splat(element(-0.0))
    axis_count = builder.sub(
        builder.extract_value(vectors.get_array(index, "columns").shape, 0), _I64(has_time)
    )
    for axis in range(vectors.get_static_length("static_axes")):
        total = emit_accumulate(total, _I64(axis))
    if not vectors.get_static_length("static_axes"):
        accumulator = cgutils.alloca_once_value(builder, total)
        finished = builder.append_basic_block()
        unrolled_count = builder.and_(axis_count, _I64(-_AXES_BETWEEN_EXITS))
        with cgutils.for_range_slice(
            builder, _I64(0), unrolled_count, _I64(_AXES_BETWEEN_EXITS)
        ) as (first_axis, _):
            total = builder.load(accumulator)
            for offset in range(_AXES_BETWEEN_EXITS):
                total = emit_accumulate(total, builder.add(first_axis, _I64(offset)))
            builder.store(total, accumulator)
            with builder.if_then(
                builder.icmp_unsigned("==", emit_comparison(total, thresholds[0]), _I64(0))
            ):
                builder.branch(finished)
        with cgutils.for_range(builder, axis_count, start=unrolled_count) as loop:
            builder.store(emit_accumulate(builder.load(accumulator), loop.index), accumulator)
        builder.branch(finished)
        builder.position_at_end(finished)
        total = builder.load(accumulator)
    masks = [emit_comparison(total, threshold) for threshold in thresholds]
    if has_time:
        in_time = emit_comparison(
            vectors.take_absolute(emit_difference(axis_count)),
            vectors.get_field(index, "time_radius"),
        )
        masks = [builder.and_(mask, in_time) for mask in masks]
    return masks


@intrinsic
def sum_lanes(_: Any, index: Any, values: Any, offset: Any, mask: Any) -> Any:
    """Return the sum of the float64 `values` in the lanes of `mask`, in any order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = _VectorBuilder(context, builder, index)
        array = vectors.read_array(values, arguments[1])
        loaded = vectors.load(array.data, arguments[2])
        bits = builder.trunc(arguments[3], ir.IntType(vectors.width))
        selected = builder.bitcast(bits, ir.VectorType(ir.IntType(1), vectors.width))
        zero = ir.DoubleType()(-0.0)
        terms = builder.select(selected, loaded, vectors.splat(ir.DoubleType()(0.0)))
        name = f"llvm.vector.reduce.fadd.v{vectors.width}f64"
        return vectors.call(name, zero.type, [zero, terms], fastmath=("reassoc",))

    return types.float64(index, values, types.int64, types.int64), generate


@intrinsic
def find_other_label_lanes(_: Any, index: Any, labels: Any, offset: Any, own_value: Any) -> Any:
    """Return the mask of the lanes whose int32 label is neither negative nor `own_value`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = _VectorBuilder(context, builder, index)
        array = vectors.read_array(labels, arguments[1])
        loaded = vectors.load(array.data, arguments[2])
        has_label = builder.icmp_signed(">=", loaded, vectors.splat(_I32(0)))
        differs = builder.icmp_signed("!=", loaded, vectors.splat(arguments[3]))
        return vectors.to_bitmask(builder.and_(has_label, differs))

    return types.int64(index, labels, types.int64, types.int32), generate


@intrinsic
def compute_axis_range(_: Any, index: Any, axis: Any, begin: Any, end: Any) -> Any:
    """Return the minimum and maximum on `axis` of points `begin` to `end` (at least one)."""
    element = index[index.fields.index("columns")].dtype

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, axis_value, first, last = arguments
        vectors = _VectorBuilder(context, builder, index)
        row = vectors.get_row_pointer(values, "columns", axis_value)
        padding = vectors.load_splat(row, first)
        extremes = {sign: cgutils.alloca_once_value(builder, padding) for sign in "<>"}
        lane = ir.VectorType(_I64, vectors.width)(list(range(vectors.width)))
        with cgutils.for_range_slice(builder, first, last, _I64(vectors.width)) as (offset, _):
            inside = builder.icmp_signed("<", lane, vectors.splat(builder.sub(last, offset)))
            loaded = builder.select(inside, vectors.load(row, offset), padding)
            for sign, extreme in extremes.items():
                builder.store(vectors.select_by(sign, loaded, builder.load(extreme)), extreme)
        suffix = f"v{vectors.width}{padding.type.element.intrinsic_name}"
        results = [
            vectors.call(
                f"llvm.vector.reduce.{name}.{suffix}",
                padding.type.element,
                [builder.load(extreme)],
                fastmath=("nnan",),
            )
            for name, extreme in zip(("fmin", "fmax"), extremes.values(), strict=True)
        ]
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(element, 2)(index, types.int64, types.int64, types.int64), generate


@intrinsic
def find_first_lane(_: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), generate


@intrinsic
def count_lanes(_: Any, mask: Any) -> Any:
    """Return the number of set bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


class _Array(NamedTuple):
    data: Any
    shape: Any


class _VectorBuilder:
    """Emits LLVM vectors with the lane count of an index type."""

    def __init__(self, context: Any, builder: Any, index_type: Any) -> None:
        self.context, self.builder, self.index_type = context, builder, index_type
        self.width = GRID_LANES if self.get_static_length("static_axes") else MAX_LANES

    def get_field_type(self, name: str) -> Any:
        return self.index_type[self.index_type.fields.index(name)]

    def get_static_length(self, name: str) -> int:
        return len(self.get_field_type(name))

    def get_field(self, index: Any, name: str) -> Any:
        return self.builder.extract_value(index, self.index_type.fields.index(name))

    def get_array(self, index: Any, name: str) -> Any:
        return self.read_array(self.get_field_type(name), self.get_field(index, name))

    def read_array(self, array_type: Any, array: Any) -> _Array:
        model = self.context.data_model_manager[array_type]
        return _Array(*(model.get(self.builder, array, member) for member in _Array._fields))

    def get_row_pointer(self, index: Any, name: str, number: Any) -> Any:
        """Return a pointer to one row of a matrix of the index."""
        array = self.get_array(index, name)
        offset = self.builder.mul(number, self.builder.extract_value(array.shape, 1))
        return self.builder.gep(array.data, [offset])

    def load_splat(self, data: Any, offset: Any) -> Any:
        return self.splat(self.builder.load(self.builder.gep(data, [offset])))

    def select_by(self, comparison: str, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(comparison, a, b), a, b)

    def load(self, data: Any, offset: Any) -> Any:
        pointer_type = ir.VectorType(data.type.pointee, self.width).as_pointer()
        pointer = self.builder.bitcast(self.builder.gep(data, [offset]), pointer_type)
        return self.builder.load(pointer, align=1)

    def splat(self, value: Any) -> Any:
        empty = ir.VectorType(value.type, self.width)(ir.Undefined)
        first = self.builder.insert_element(empty, value, _I32(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(_I32, self.width)(None))

    def to_bitmask(self, flags: Any) -> Any:
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(self.width)), _I64)

    def take_absolute(self, vector: Any) -> Any:
        name = f"llvm.fabs.v{self.width}{vector.type.element.intrinsic_name}"
        return self.call(name, vector.type, [vector])

    def call(self, name: str, result: Any, arguments: list[Any], **options: Any) -> Any:
        llvm_type = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, llvm_type, name)
        return self.builder.call(function, arguments, **options)
