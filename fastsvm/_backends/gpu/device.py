"""The few things that a GPU must offer beyond the array API."""

import os
from abc import ABC, abstractmethod
from typing import Any

from fastsvm._native.arrays import Array, Data

# A copy to pinned memory is several times faster, but CuPy never gives that memory back. So it is used for blocks and
# products, and not for anything as large as X.
_LEAST_PINNED, _MOST_PINNED = 1 << 18, 1 << 26  # bytes


class GPU(ABC):
    """`put` copies an array to the GPU, and `get` copies one back."""

    xp: Any  # an array API namespace
    device: Any
    true_float32 = True  # false if float32 products would be rounded to TF32

    def put(self, array: Data) -> Data:
        return self.xp.asarray(array, device=self.device)

    @abstractmethod
    def get(self, array: Data) -> Array: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    def is_current(self) -> bool:
        """Whether this thread's work goes to the device that was opened."""
        return True

    def prepare_thread(self) -> None:  # noqa: B027
        """Make this thread use the device and the stream of the thread that opened the GPU."""


class _CudaGPU(GPU):
    def __init__(self) -> None:
        import array_api_compat.cupy as xp
        import cupy
        import cupyx

        self.xp = xp
        self.device = cupy.cuda.Device()
        self._cupy = cupy
        self._stream = cupy.cuda.get_current_stream()
        self._pinned = cupyx.empty_pinned
        tf32 = (os.environ.get(name, "0") for name in ("CUPY_TF32", "NVIDIA_TF32_OVERRIDE"))
        self.true_float32 = all(value in ("", "0") for value in tf32)
        # The driver may work while a library is missing. This needs the kernel compiler and cuBLAS, as a fit does.
        ones = xp.exp(xp.zeros((2, 2), dtype=xp.float32))
        self.get(ones @ ones)

    def get(self, array: Data) -> Array:
        is_pinned = _LEAST_PINNED <= array.nbytes <= _MOST_PINNED
        return array.get(out=self._pinned(array.shape, array.dtype) if is_pinned else None)

    def is_current(self) -> bool:
        return bool(self._cupy.cuda.Device().id == self.device.id)

    def prepare_thread(self) -> None:
        self.device.use()
        self._stream.use()

    def free_bytes(self) -> int:
        pool = self._cupy.get_default_memory_pool()
        free = self.device.mem_info[0] + pool.free_bytes()
        return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)  # 0 means no limit


def open_gpu() -> GPU:
    try:
        return _CudaGPU()
    except ImportError as error:
        raise ImportError(
            f'device="cuda" needs fastsvm\'s extra "gpu": run pip install ".[gpu]" in a clone ({error}).'
        ) from error
    except Exception as error:  # the driver, the compiler and the loader of libraries each have errors of their own
        raise RuntimeError(f'device="cuda" found no usable GPU ({error}). Use device="cpu" on this machine.') from error


def is_present() -> bool:
    try:
        open_gpu()
    except (ImportError, RuntimeError):
        return False
    return True
