"""Convolutions by cuDNN, through `nvidia-cudnn-frontend`."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

from cuda import pathfinder

from onnxjit.jit import F32, F64, U16, DType

_WORKSPACE_BYTES = 256 << 20
_TYPES = {U16: "HALF", F32: "FLOAT", F64: "DOUBLE"}
_INEXACT = ("DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION", "NONDETERMINISTIC")
_SPREAD_NANS = ("FFT", "WINOGRAD")


@dataclass(frozen=True)
class Convolution:
    """All three arrays are dense, with channels last. float16 is spelled as its bits."""

    dtype: DType
    image: tuple[int, ...]
    filters: tuple[int, ...]
    """[M, *kernel, C / groups]."""
    result: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]


class Dnn:
    """On the current GPU, for one thread at a time. cuDNN is loaded when it is first needed."""

    def __init__(self, *, allows_tf32: bool) -> None:
        self._allows_tf32 = allows_tf32

    @cached_property
    def plan(self) -> Any:
        """From a `Convolution` to its `Plan`, or to None if cuDNN has no exact way to do it."""
        for library in ("cudart", "cudnn"):
            pathfinder.load_nvidia_dynamic_lib(library)
        import cudnn

        handle = cudnn.create_handle()
        weakref.finalize(self, cudnn.destroy_handle, handle).atexit = False
        return lru_cache(256)(partial(_plan, cudnn, handle, self._allows_tf32))


class Plan:
    def __init__(self, cudnn: Any, handle: int, allows_tf32: bool, conv: Convolution) -> None:
        self._cudnn, self._handle = cudnn, handle
        graph = self._graph = cudnn.pygraph(
            handle=handle,
            io_data_type=getattr(cudnn.data_type, _TYPES[conv.dtype]),
            compute_data_type=getattr(cudnn.data_type, _TYPES[F64 if conv.dtype == F64 else F32]),
        )
        extra = max(0, 2 - len(conv.strides))  # cuDNN wants two axes of space, or three
        image, filters = (graph.tensor(*_axes(s, extra)) for s in (conv.image, conv.filters))
        result = graph.conv_fprop(
            image,
            filters,
            pre_padding=[*[0] * extra, *conv.before],
            post_padding=[*[0] * extra, *conv.after],
            stride=[*[1] * extra, *conv.strides],
            dilation=[*[1] * extra, *conv.dilations],
        )
        sizes, strides = _axes(conv.result, extra)
        result.set_output(True).set_dim(sizes).set_stride(strides)
        self._tensors = image, filters, result

        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        banned = [*_INEXACT, *_SPREAD_NANS]
        if conv.dtype == F32 and not allows_tf32:
            banned.append("TENSOR_CORE")
        graph.deselect_numeric_notes([getattr(cudnn.numerical_note, name) for name in banned])
        graph.deselect_workspace_greater_than(_WORKSPACE_BYTES)
        graph.check_support()
        graph.build_plans()
        self.workspace: int = graph.get_workspace_size()

    def launch(self, addresses: Sequence[int], workspace: int, stream: int) -> None:
        """`addresses` are those of the image, the filters and the result."""
        self._cudnn.set_stream(self._handle, stream)
        places = dict(zip(self._tensors, addresses, strict=True))
        self._graph.execute(places, workspace, handle=self._handle)


def _plan(cudnn: Any, handle: int, allows_tf32: bool, conv: Convolution) -> Plan | None:
    try:
        return Plan(cudnn, handle, allows_tf32, conv) if len(conv.strides) <= 3 else None
    except cudnn.cudnnGraphNotSupportedError:
        return None


def _axes(shape: Sequence[int], extra: int) -> tuple[list[int], list[int]]:
    """The sizes and strides of a dense array, listed with its last axis second."""
    shape = (shape[0], *[1] * extra, *shape[1:])
    order = (0, len(shape) - 1, *range(1, len(shape) - 1))
    return [shape[axis] for axis in order], [math.prod(shape[axis + 1 :]) for axis in order]
