"""How kernels are compiled, and a disk cache that is safe on executors.

In a kernel, an array index must not be negative; see `pipeline`.

Numba's own cache misses edits to a callee in another file, fails when the package is a zip, and
lets two processes that compile at once write the same file name.
"""

import ast
import gc
import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numpy as np

from dbscan_spark.errors import DbscanError
lazy from dbscan_spark.kernel.pipeline import KernelCompiler

# Other modules import Numba's names from here, so that a missing Numba always raises this error.
try:
    import numba.extending
    from llvmlite import ir as ir
    from numba import types as types
    from numba.core import caching, serialize
    from numba.core import cgutils as cgutils
except ImportError as error:
    raise DbscanError(
        f"Numba cannot be imported here ({error}). Run `pip install numba` on the driver and on "
        "every executor, or ship an environment with --archives"
    ) from error

_PACKAGE = "dbscan_spark.kernel"

# Kernels allocate nothing, so reference counting, an atomic operation per call, is turned off.
_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_OPTIONS["pipeline_class"] = KernelCompiler

# Callable from other kernels only.
_INTERNAL: Any = {"no_cpython_wrapper": True, **_OPTIONS}
inline: Callable[..., Any] = numba.njit(forceinline=True, **_INTERNAL)
subroutine: Callable[..., Any] = numba.njit(**_INTERNAL)
intrinsic: Callable[..., Any] = numba.extending.intrinsic

# Numba compiles a callee again for each integer type, literals included, so indices are cast.
int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
float64: Callable[[Any], float] = np.float64


def as_argument(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return `array` contiguous and writable; any other layout would recompile the kernel."""
    return np.require(array, dtype, ["C", "W"])


def as_coordinates(array: np.ndarray) -> np.ndarray:
    """Return a contiguous read-only view, in float32 if that is lossless and else in float64."""
    dtype = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    view = np.require(array, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False  # one compiled signature, and no copy of a memory-mapped file
    return view


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call from Python, and keep the code on disk where that is possible."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT
        return function
    dispatcher._compile_for_args = _disable_gc_during(dispatcher._compile_for_args)
    if directory := find_cache_directory():
        dispatcher._cache = _DiskCache(directory, function)
    return dispatcher


def pass_as_struct[TupleClass: type](named_tuple: TupleClass) -> TupleClass:
    """Pass this named tuple as one struct. Numba would flatten each of its arrays' fields."""

    @numba.extending.typeof_impl.register(named_tuple)
    def typeof(value: Any, _: Any) -> Any:
        return _StructTuple(tuple(map(numba.typeof, value)), named_tuple)

    return named_tuple


class _StructTuple(types.NamedTuple):
    pass


@numba.extending.register_model(_StructTuple)
class _StructTupleModel(numba.extending.models.TupleModel):
    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    from_argument = as_argument


@numba.extending.unbox(_StructTuple)
def _unbox_struct(struct_type: Any, python_tuple: Any, unboxer: Any) -> Any:
    """Convert the fields in place. `typeof` has checked them, so nothing can fail."""
    builder = unboxer.builder
    struct = cgutils.alloca_once(builder, unboxer.context.get_value_type(struct_type))
    for position, field_type in enumerate(struct_type):
        field = cgutils.gep_inbounds(builder, struct, 0, position)
        item = unboxer.pyapi.tuple_getitem(python_tuple, position)
        if isinstance(field_type, types.Array):
            unboxer.pyapi.numba_array_adaptor(item, builder.bitcast(field, cgutils.voidptr_t))
        else:
            builder.store(unboxer.unbox(field_type, item).value, field)
    return numba.extending.NativeValue(builder.load(struct))


def _disable_gc_during(compile_function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `compile_function`: garbage collection takes a seventh of the compile time."""

    def compile_without_gc(*arguments: Any) -> Any:
        if was_enabled := gc.isenabled():
            gc.disable()
        try:
            return compile_function(*arguments)
        finally:
            if was_enabled:
                gc.enable()

    return compile_without_gc


@cache
def find_cache_directory() -> Path | None:
    """Return the first directory that only this user can write: loading a file runs its code."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for base in (os.environ.get("NUMBA_CACHE_DIR"), user_cache, tempfile.gettempdir()):
        if not base or base.startswith("~"):
            continue
        directory = Path(base, f"dbscan_spark-{user}")
        with suppress(OSError):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = directory.lstat()
            is_private = os.name == "nt" or (status.st_uid == user and not status.st_mode & 0o022)
            if is_private and os.access(directory, os.W_OK):
                return directory
    return None


@cache
def _hash_sources(module: str) -> str:
    """Hash the source of `module` and of the kernel modules that it imports, transitively."""
    sources: dict[str, bytes] = {}
    pending = [module]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name], imported_names = _read_kernel_module(name)
            pending += imported_names
    return hashlib.sha256(b"".join(sorted(sources.values()))).hexdigest()


@cache
def _read_kernel_module(name: str) -> tuple[bytes, list[str]]:
    """Return a module's source and the names that it imports; both empty outside this package."""
    source_file = files(_PACKAGE) / f"{name.removeprefix(f'{_PACKAGE}.').replace('.', '/')}.py"
    if not name.startswith(f"{_PACKAGE}.") or not source_file.is_file():
        return b"", []
    source = source_file.read_bytes()
    imported_names = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            imported_names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            parent = resolve_name("." * statement.level + (statement.module or ""), _PACKAGE)
            imported_names += [parent, *(f"{parent}.{alias.name}" for alias in statement.names)]
    return source, imported_names


class _DiskCache(caching.NullCache):
    """One file for each compiled signature, named by everything that its code depends on."""

    def __init__(self, directory: Path, function: Callable[..., Any]) -> None:
        self._directory = directory
        self._function = function

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        target = (codegen.magic_tuple(), os.environ.get("NUMBA_BOUNDSCHECK"))
        versions = (numba.__version__, numba.core.utils.PYVERSION, target)
        key = (self._function.__module__, self._function.__code__.co_code, signature, versions)
        digest = hashlib.sha256(
            f"{_hash_sources(self._function.__module__)}{key}".encode()
        ).hexdigest()
        return self._directory / f"{self._function.__name__}-{digest[:32]}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            state = pickle.loads(self._get_path(sig, target_context.codegen()).read_bytes())
        except Exception:  # a missing or corrupt file only costs a compilation
            return None
        return numba.core.compiler.CompileResult._rebuild(target_context, *state)

    def save_overload(self, sig: Any, cres: Any) -> None:
        with suppress(OSError):
            with tempfile.NamedTemporaryFile(dir=self._directory, delete=False) as temporary_file:
                temporary_file.write(serialize.dumps(cres._reduce()))
            os.replace(temporary_file.name, self._get_path(sig, cres.codegen))
