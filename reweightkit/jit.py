"""Compilation of the hot loops."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def jit(**options: Any) -> Callable[[Kernel], Kernel]:
    """`numba.njit` that releases the GIL, divides as NumPy does, and caches where it can."""

    def compile_lazily(function: Kernel) -> Kernel:
        kernel = numba.njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # a grid node may have no writable folder for the cache
            kernel.enable_caching()
        return cast(Kernel, kernel)

    return compile_lazily
