"""The one decorator through which every loop is compiled, and the cache of its machine code.

Numba takes cached code to be fresh if the function's own file is unchanged, although the code
holds copies of the kernels, instructions and constants that it uses from other files. The cache
here looks at those too. It is only ever a saving: what it cannot read or write is compiled.
"""

import gc
import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags, compile_extra
from numba.core.registry import cpu_target
from numba.core.runtime.nrtdynmod import _define_nrt_decref, _define_nrt_incref
from numba.core.serialize import dumps
from numba.core.typing.templates import AbstractTemplate

from copulavb.progress import logger

Function = TypeVar("Function", bound=Callable[..., Any])

# Log-probabilities can be infinite and cells can be NaN, so "nnan" and "ninf" stay off.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_NATIVE = str(Path(__file__).with_name("native.py"))
_CONSTANTS = (int, float, complex, str, bytes, tuple, np.generic, np.ndarray, np.dtype)


class Kernel:
    """A function that is compiled on first use, as a serial loop that releases the GIL.

    Numba would make machine code of each kernel, and again within every kernel above it. Here only
    a call from Python makes any, so that the first run does not pay for the depth of the calls.
    """

    def __init__(self, function: Any) -> None:
        self.py_func = function
        update_wrapper(self, function)
        # Now, and not at the first call: by then an upgrade may have replaced the files.
        for path in (__file__, _NATIVE, function.__code__.co_filename):
            _digest(path)

    def __call__(self, *arguments: Any) -> Any:
        return self.whole(*arguments)

    def __reduce__(self) -> str:
        return str(self.py_func.__qualname__)

    @cached_property
    def whole(self) -> Any:
        """What Python calls."""

        def whole(*arguments: Any) -> Any:
            return self(*arguments)

        whole.__qualname__, whole.__module__ = self.py_func.__qualname__, self.py_func.__module__
        loop: Any = numba.njit(pipeline_class=_Compiler, **_OPTIONS)(whole)
        with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
            loop._cache = _Cache(self.py_func)
        return loop

    @cached_property
    def _numba_type_(self) -> Any:
        """What other kernels call."""
        function = self.py_func

        class Part(AbstractTemplate):
            key = staticmethod(function)

            def generic(self, arguments: Any, _keywords: Any) -> Any:
                return _lowered(function, tuple(map(numba.types.unliteral, arguments)))

        return numba.types.Function(Part)


def kernel(function: Function) -> Function:
    return cast(Function, Kernel(function))


class Twin(Kernel):
    """A kernel in other kernels, for which Python calls the `interpreted` function instead."""

    def __init__(self, compiled: Any, interpreted: Callable[..., Any]) -> None:
        super().__init__(compiled.py_func)
        self.whole = interpreted


def interpreted(function: Function) -> Function:
    """A kernel as plain Python."""
    return cast(Function, cast(Kernel, function).py_func)


class _Unbuilt(JITCodeLibrary):
    """LLVM's code as it was written. The kernel that it ends up in is optimised as a whole."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


class _Whole(JITCodeLibrary):
    """Machine code that counts references without locks, which took 40% of a small pass.

    Each call from Python wraps its arrays anew, so no other thread ever sees those counts.
    """

    def finalize(self) -> None:
        module = self.create_ir_module("counting")
        word = ir.IntType(8 * np.dtype(np.intp).itemsize)
        for define, change in ((_define_nrt_incref, 1), (_define_nrt_decref, -1)):
            count = ir.Function(module, ir.FunctionType(word, [word.as_pointer()]), f"by{change}")
            count.linkage, builder = "internal", ir.IRBuilder(count.append_basic_block())
            builder.store(
                new := builder.add(builder.load(count.args[0]), word(change)), count.args[0]
            )
            builder.ret(new)
            define(module, count)
        self.add_ir_module(module)
        parts = self._linking_libraries
        for part in parts:  # which grows, until it has every kernel below this one
            below = part._linking_libraries if isinstance(part, _Unbuilt) else ()
            parts += [other for other in dict.fromkeys(below) if other not in parts]
        super().finalize()

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for name in ("NRT_incref", "NRT_decref"):  # no other code in the process may find them
            self._final_module.get_function(name).linkage = "internal"


class _Compiler(Compiler):
    def __init__(self, typing: Any, target: Any, _library: Any, *rest: Any) -> None:
        library = _Whole(target.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing, target, library, *rest)

    def compile_extra(self, function: Any) -> Any:
        """Without Python's collector, whose searches of the heap would take a sixth of the time."""
        enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if enabled:
                gc.enable()


@cache
def _lowered(function: Any, kinds: tuple[Any, ...]) -> Any:
    """Give Numba the function's code for these types of argument, and return its signature."""
    flags: Any = Flags()
    target = cpu_target.target_context
    cpu_target.options.parse_as_flags(flags, _OPTIONS | {"nopython": True})
    flags.no_compile = flags.no_cpython_wrapper = True
    library = _Unbuilt(target.codegen(), function.__qualname__)
    made = compile_extra(
        cpu_target.typing_context, target, function, kinds, None, flags, {}, library
    )
    target.insert_user_function(function, made.fndesc, [library])
    return made.signature


@cache
def announce_compiling(loop: Any) -> None:
    """Say, once, why the first run will be slow, if the cache has nothing fresh for `loop`."""
    loop = loop.whole
    if not loop.signatures and not (isinstance(loop._cache, _Cache) and loop._cache.has_code()):
        logger.warning("copulavb is compiling its loops for this machine; later runs start faster.")


def awaits_cache(loop: Any) -> bool:
    """Whether `loop` is still to be compiled, into a cache that other processes share."""
    loop = loop.whole
    return not loop.signatures and isinstance(loop._cache, _Cache) and not loop._cache.has_code()


@cache
def _digest(path: str) -> bytes:
    try:
        return hashlib.sha256(Path(path).read_bytes()).digest()
    except OSError:  # in an archive or a frozen program, the whole of which Numba stamps
        return b""


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that `code` reads, also in its comprehensions and closures."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _ingredients(function: Any, seen: set[Any]) -> Iterator[bytes]:
    """Yield the files and constants from which `function` and the kernels it calls are built."""
    seen.add(function)
    yield _digest(function.__code__.co_filename)
    package, names = function.__module__.partition(".")[0], list(_names(function.__code__))
    scopes, modules = [function.__globals__], set()
    for scope in scopes:  # which grows by the package's modules, as in `kernels.sweep`
        for value in (scope[name] for name in names if name in scope):
            if isinstance(value, _CONSTANTS):
                yield pickle.dumps(value, 5)
            elif isinstance(value, ModuleType):
                if value.__name__.partition(".")[0] == package and value not in modules:
                    modules.add(value)
                    scopes.append(vars(value))
            elif callee := getattr(value, "py_func", None):
                yield from () if callee in seen else _ingredients(callee, seen)
            elif (home := str(getattr(value, "__module__", ""))).partition(".")[0] == package:
                yield _digest(sys.modules[home].__file__ or "")  # an instruction, or a record


def _fields(kinds: Any) -> tuple[Any, ...]:
    """The fields of the named tuples among these Numba types, which compare without them."""
    tuples = (kind for kind in kinds if isinstance(kind, numba.types.BaseTuple))
    return tuple((getattr(kind, "fields", ()), _fields(kind)) for kind in tuples)


class _Files(IndexDataCacheFile):
    """A function's index and machine code, of which a damaged one counts as absent."""

    def __init__(self, function: Any, folder: str, name: str, own_stamp: Any) -> None:
        super().__init__(folder, name, own_stamp)
        self._function, self._own_stamp = function, own_stamp
        del self._source_stamp  # the callees may not be defined yet

    @cached_property
    def _source_stamp(self) -> Any:
        parts = [_digest(__file__), *_ingredients(self._function, set())]
        return self._own_stamp, hashlib.sha256(b"".join(parts)).digest()

    def _load_index(self) -> dict[Any, str]:
        try:
            return dict(super()._load_index())
        except Exception:  # unpickling may raise anything
            return {}

    def save(self, key: Any, data: Any) -> None:
        # Numba writes the index first, and reuses file names. After an interruption, or a race of
        # two processes, the index can name other code, so each file says what it holds.
        content = dumps((self._source_stamp, key, data))
        super().save(key, (hashlib.sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            checksum, content = super().load(key)
            if hashlib.sha256(content).digest() == checksum:  # damaged code would crash Python
                stamp, own_key, data = pickle.loads(content)
                return data if (stamp, own_key) == (self._source_stamp, key) else None
        return None


class _Cache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        name, stamp = self._impl.filename_base, self._impl.locator.get_source_stamp()
        self._cache_file = _Files(function, self.cache_path, name, stamp)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        arguments = getattr(signature, "args", signature)
        return super()._index_key(signature, codegen), _fields(arguments)

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk, or a folder that is no longer writable
            super().save_overload(signature, data)

    def has_code(self) -> bool:
        return bool(self._cache_file._load_index())
