"""What Numba lacks and the pass needs: three BLAS routines, and a float's bits.

Numba's `np.dot` has no triangular or symmetric product and cannot take part of a buffer.
"""

from typing import Any

from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address, intrinsic


def _blas(name: str, arguments: int) -> Any:
    """SciPy's Fortran routine, every argument an address. Linked by name, so callers can cache."""
    symbol = f"copulavb_{name}"
    binding.add_symbol(symbol, get_cython_function_address("scipy.linalg.cython_blas", name))
    return types.ExternalFunction(symbol, types.void(*[types.uintp] * arguments))


dgemm = _blas("dgemm", 13)
dtrmm = _blas("dtrmm", 11)
dsyrk = _blas("dsyrk", 10)


def _reinterpret(source: Any, target: Any) -> Any:
    def typer(_context: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), emit

    return intrinsic(typer)


to_bits = _reinterpret(types.float64, types.int64)
from_bits = _reinterpret(types.int64, types.float64)
