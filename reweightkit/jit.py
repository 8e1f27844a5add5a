"""Compilation of the hot loops."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Compiled code needs numba's runtime, but not the 0.25 s of setting up its compiler."""
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a home that is over its quota still passes for writable
            super().save_overload(sig, data)


def jit(**options: Any) -> Callable[[Kernel], Kernel]:
    """`numba.njit` that releases the GIL, divides as NumPy does, and caches where it can."""

    def compile_lazily(function: Kernel) -> Kernel:
        kernel = numba.njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # a grid node may have no writable folder for the cache
            kernel._cache = _Cache(function)
        return cast(Kernel, kernel)

    return compile_lazily
