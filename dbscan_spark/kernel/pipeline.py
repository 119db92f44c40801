"""Numba's compiler pipeline, without the work that kernels do not need.

Numba optimizes every function three times and generates its machine code, and repeats both in each
caller. Here a callee is only lowered to LLVM IR, and its kernel is optimized once.

An array index must not be negative: the test for that takes a tenth or more of a search's time.
A callee must not raise. With NUMBA_BOUNDSCHECK=1 it may, and a negative index raises IndexError.
"""

import operator
from collections.abc import Callable
from typing import Any, ClassVar

from llvmlite.ir import MDValue
from numba import extending, types
from numba.core import (
    cgutils,
    codegen,
    compiler,
    compiler_machinery,
    ir,
    lowering,
    typed_passes,
    untyped_passes,
)

_UNUSED_PASSES = (
    # Kernels have no `with` block, closure, comprehension or array expression.
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,  # it inserts deletions, and kernels count no references
)
_OPTIMIZATION_LEVEL = 2


class KernelCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        replacements = {
            typed_passes.NopythonTypeInference: _TypeInferencePass,
            typed_passes.NativeLowering: _LoweringPass,
        }
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (replacements.get(step, step), description)
            for step, description in pipeline.passes
            if step not in _UNUSED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _TypeInferencePass(typed_passes.NopythonTypeInference):
    _name = "dbscan_spark_type_inference"

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                for callee in state.func_ir._definitions[call.func.name]:
                    if isinstance(callee, ir.Global) and len(call.args) > 1:
                        callee.value = _INTRINSICS.get(callee.value, callee.value)
        context = state.typingctx
        state.typingctx = _CachingTypingContext(context)
        try:
            return super().run_pass(state)
        finally:
            state.typingctx = context


def _define_extremum(comparison: Callable[..., bool]) -> Any:
    """Return `min` or `max` as an intrinsic. Numba would compile it for each argument type."""

    def select_extremum(typing_context: Any, *value_types: Any) -> Any:
        result_type = types.unliteral(typing_context.unify_types(*value_types))

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = cgutils.unpack_tuple(builder, arguments[0])
            result, *others = (
                context.cast(builder, value, value_type, result_type)
                for value, value_type in zip(values, signature.args[0], strict=True)
            )
            compare = context.get_function(comparison, types.boolean(result_type, result_type))
            for value in others:
                result = builder.select(compare(builder, (value, result)), value, result)
            return result

        return result_type(types.StarArgTuple.from_types(value_types)), generate

    return extending.intrinsic(select_extremum)


_INTRINSICS = {min: _define_extremum(operator.lt), max: _define_extremum(operator.gt)}


class _CachingTypingContext:
    """Resolves each call once. Numba tries every overload of an operator at each of its uses."""

    _signatures: ClassVar[dict[Any, Any]] = {}

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        key = function, tuple(arguments), tuple(dict(keywords).items())
        if key not in self._signatures:
            self._signatures[key] = self._context.resolve_function_type(
                function, arguments, keywords
            )
        return self._signatures[key]


class _KernelLibrary(codegen.JITCodeLibrary):
    """Optimized once, after its callees are linked in."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass_builder = self._codegen._pass_builder(opt=_OPTIMIZATION_LEVEL)
        pass_builder.getModulePassManager().run(self._final_module, pass_builder)


class _CalleeLibrary(_KernelLibrary):
    """LLVM IR only, with no machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Lowering(lowering.Lower):
    def init(self) -> None:
        super().init()
        self._constant_arguments: dict[str, Any] = {}

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        """Keep an argument that is never assigned in a register: LLVM splits each struct load."""
        if argidx is not None and len(self.func_ir._definitions[name]) == 1:
            self._constant_arguments[name] = value
        else:
            super().storevar(value, name, argidx)

    def loadvar(self, name: str) -> Any:
        return self._constant_arguments.get(name) or super().loadvar(name)

    def post_block(self, block: ir.Block) -> None:
        """Unroll only loops of constant length. The others are short, or already use SIMD."""
        super().post_block(block)
        targets = block.terminator.get_targets()
        if any(self.blkmap[target].is_terminated for target in targets):  # a backward branch
            option = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
            loop_id = MDValue(self.module, [option], str(len(self.module.metadata)))
            loop_id.operands = (loop_id, option)  # LLVM requires the self-reference
            self.builder.block.terminator.set_metadata("llvm.loop", loop_id)

    def _lower_call_normal(self, function_type: Any, call: Any, signature: Any) -> Any:
        """Call a callee with no test for an exception, which would be half of the instructions."""
        if self.context.enable_boundscheck or not isinstance(function_type, types.Dispatcher):
            return super()._lower_call_normal(function_type, call, signature)
        context, builder = self.context, self.builder
        callee = function_type.dispatcher.overloads[signature.args]
        context.add_linking_libs([callee.library])
        function = context.declare_function(builder.module, callee.fndesc)
        values = self.fold_call_args(function_type, signature, call.args, call.vararg, call.kws)
        arguments = context.get_arg_packer(signature.args).as_arguments(builder, values)
        with builder.goto_entry_block():
            result = builder.alloca(function.args[0].type.pointee)
        builder.call(function, [result, builder.function.args[1], *arguments])
        return context.get_returned_value(builder, signature.return_type, builder.load(result))

    def lower_getitem(self, result_type: Any, expr: Any, array: Any, index: Any, sig: Any) -> Any:
        if (pointer := self._get_element_pointer(array, index)) is None:
            return super().lower_getitem(result_type, expr, array, index, sig)
        value = self.context.unpack_value(self.builder, sig.return_type, pointer)
        return self.context.cast(self.builder, value, sig.return_type, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, sig: Any) -> None:
        if (pointer := self._get_element_pointer(array, index)) is None:
            super().lower_setitem(array, index, value, sig)
        else:
            element_type = self.typeof(array.name).dtype
            element = self._cast_var(value, element_type)
            self.context.pack_value(self.builder, element_type, element, pointer)

    def _get_element_pointer(self, array: ir.Var, index: ir.Var) -> Any:
        """Return the address of `array[index]`, or None unless that is one contiguous element."""
        array_type: Any = self.typeof(array.name)
        index_type: Any = self.typeof(index.name)
        index_types = getattr(index_type, "types", None) or [index_type]
        if not (
            isinstance(array_type, types.Array)
            and array_type.layout == "C"
            and len(index_types) == array_type.ndim
            and all(isinstance(each, types.Integer) for each in index_types)
        ):
            return None
        builder, model = self.builder, self.context.data_model_manager[array_type]
        array_value, index_value = self.loadvar(array.name), self.loadvar(index.name)
        offset = None
        for axis, axis_type in enumerate(index_types):
            value = (
                index_value if axis_type is index_type else builder.extract_value(index_value, axis)
            )
            value = self.context.cast(builder, value, axis_type, types.intp)
            length = builder.extract_value(model.get(builder, array_value, "shape"), axis)
            if self.context.enable_boundscheck:
                cgutils.do_boundscheck(self.context, builder, value, length, axis)
            offset = value if offset is None else builder.add(builder.mul(offset, length), value)
        return builder.gep(model.get(builder, array_value, "data"), [offset], inbounds=True)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.NativeLowering):
    _name = "dbscan_spark_lowering"
    lowering_class = _Lowering

    def run_pass(self, state: Any) -> bool:
        is_callee = state.flags.no_cpython_wrapper
        library_class = _CalleeLibrary if is_callee else _KernelLibrary
        state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.flags.no_compile = is_callee
        super().run_pass(state)
        if is_callee:
            # Callers look a function up by its entry point, which must be a distinct built-in.
            state.cr = state.cr._replace(cfunc=object().__dir__)
            state.targetctx.insert_user_function(state.cr.cfunc, state.cr.fndesc, [state.library])
        return True
