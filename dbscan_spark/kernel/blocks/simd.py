"""The integer matrix product of the block filter, with its threshold test, as one intrinsic."""

from functools import reduce
from typing import Any

from dbscan_spark.kernel.compiler import cgutils, intrinsic, ir, types

LEFT_LANES = 4  # with RIGHT_LANES, 8 accumulators of the 16 AVX2 registers
RIGHT_LANES = 32
AXIS_MULTIPLE = 8  # the axes of one loop iteration

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_BYTES = ir.VectorType(_I8, 2 * RIGHT_LANES)
_SUMS = ir.VectorType(_I16, RIGHT_LANES)


@intrinsic
def compare_panels(
    _: Any, left: Any, left_bias: Any, right: Any, right_bias: Any, thresholds: Any
) -> Any:
    """Return for each left lane the mask of right lanes with biases + dot product <= threshold.

    Sums are modulo 2**16 and compared as unsigned. The products of two adjacent axes must add up
    to a value that fits int16.

    Args:
        left: (axis_count / 2, LEFT_LANES, 4) uint8: the values of two axes, twice.
        left_bias: (LEFT_LANES,) uint16.
        right: (axis_count / 2, RIGHT_LANES, 2) int8.
        right_bias: (RIGHT_LANES,) uint16.
        thresholds: (LEFT_LANES,) uint16.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        arrays = [
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip(signature.args, arguments, strict=True)
        ]
        left_data, left_bias_data, right_data, right_bias_data, threshold_data = (
            array.data for array in arrays
        )
        has_avx2 = "+avx2" in context.codegen().magic_tuple()[2].split(",")
        multiply = _emit_avx2_products if has_avx2 else _emit_portable_products

        def load(data: Any, value_type: Any, offset: Any) -> Any:
            pointer = builder.bitcast(data, value_type.as_pointer())
            return builder.load(builder.gep(pointer, [offset]), align=1)

        right_biases = load(right_bias_data, _SUMS, _I64(0))
        accumulators = []
        for lane in range(LEFT_LANES):
            left_biases = _emit_splat(builder, load(left_bias_data, _I16, _I64(lane)), RIGHT_LANES)
            initial_sums = builder.add(left_biases, right_biases)
            accumulators.append(cgutils.alloca_once_value(builder, initial_sums))

        step_count, unroll = builder.extract_value(arrays[2].shape, 0), AXIS_MULTIPLE // 2
        with cgutils.for_range_slice(builder, _I64(0), step_count, _I64(unroll)) as (first_step, _):
            for step in (builder.add(first_step, _I64(offset)) for offset in range(unroll)):
                right_bytes = load(right_data, _BYTES, step)
                for lane, accumulator in enumerate(accumulators):
                    offset = builder.add(builder.mul(step, _I64(LEFT_LANES)), _I64(lane))
                    # Broadcasting 32 bits needs only a load; 16 bits would also need a shuffle.
                    words = _emit_splat(builder, load(left_data, _I32, offset), RIGHT_LANES // 2)
                    products = multiply(builder, builder.bitcast(words, _BYTES), right_bytes)
                    builder.store(builder.add(builder.load(accumulator), products), accumulator)

        sums = [builder.load(accumulator) for accumulator in accumulators]
        limits = [load(threshold_data, _I16, _I64(lane)) for lane in range(LEFT_LANES)]
        masks = _emit_masks(builder, sums, limits)
        return context.make_tuple(builder, signature.return_type, masks)

    result_type = types.UniTuple(types.int64, LEFT_LANES)
    return result_type(left, left_bias, right, right_bias, thresholds), generate


def _emit_masks(builder: Any, sums: list[Any], thresholds: list[Any]) -> list[Any]:
    """Emit the mask of each vector of sums. Nearly all are zero, so test their union first."""

    def emit_mask(flags: Any) -> Any:
        return builder.zext(builder.bitcast(flags, ir.IntType(RIGHT_LANES)), _I64)

    lane_flags = [
        builder.icmp_unsigned("<=", vector, _emit_splat(builder, threshold, RIGHT_LANES))
        for vector, threshold in zip(sums, thresholds, strict=True)
    ]
    has_candidates = builder.icmp_unsigned(
        "!=", emit_mask(reduce(builder.or_, lane_flags)), _I64(0)
    )
    masks = [cgutils.alloca_once_value(builder, _I64(0)) for _ in sums]
    with builder.if_then(has_candidates, likely=False):
        for mask, flags in zip(masks, lane_flags, strict=True):
            builder.store(emit_mask(flags), mask)
    return [builder.load(mask) for mask in masks]


def _emit_portable_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    """Emit the int16 sums of the products of adjacent bytes."""
    products = []
    for parity in range(2):
        lanes = range(parity, 2 * RIGHT_LANES, 2)
        left = builder.zext(_emit_shuffle(builder, unsigned, unsigned, lanes), _SUMS)
        right = builder.sext(_emit_shuffle(builder, signed, signed, lanes), _SUMS)
        products.append(builder.mul(left, right))
    return builder.add(*products)


def _emit_avx2_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    """Emit `_emit_portable_products` as vpmaddubsw, which LLVM does not select by itself."""
    half_bytes = ir.VectorType(_I8, RIGHT_LANES)
    function_type = ir.FunctionType(ir.VectorType(_I16, RIGHT_LANES // 2), [half_bytes] * 2)
    name = "llvm.x86.avx2.pmadd.ub.sw"
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    halves = [
        builder.call(function, [_emit_shuffle(builder, v, v, lanes) for v in (unsigned, signed)])
        for lanes in (range(RIGHT_LANES), range(RIGHT_LANES, 2 * RIGHT_LANES))
    ]
    return _emit_shuffle(builder, halves[0], halves[1], range(RIGHT_LANES))


def _emit_shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _emit_splat(builder: Any, value: Any, lane_count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, _I32(0))
    return _emit_shuffle(builder, vector, vector, [0] * lane_count)


@intrinsic
def add_unordered(_: Any, total: Any, term: Any) -> Any:
    """Add two float64 values, and let LLVM reorder a chain of such additions to vectorize it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments, flags=("reassoc",))

    return types.float64(types.float64, types.float64), generate


@intrinsic
def add_atomically(_: Any, array: Any, index: Any, term: Any) -> Any:
    """Add `term` to an element of an int64 array, and return the element's previous value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer = builder.gep(data, [arguments[1]])
        return builder.atomic_rmw("add", pointer, arguments[2], "monotonic")

    return types.int64(array, types.int64, types.int64), generate
