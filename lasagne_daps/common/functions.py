"""Compilation of Theano expressions into functions for the selected device."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from lasagne_daps.common.backend import Tensor, theano
from lasagne_daps.common.runtime import device
from lasagne_daps.common.runtime.cpu.fused_updates import fuse_updates
from lasagne_daps.common.runtime.cpu.threads import limit_blas_threads
from lasagne_daps.common.runtime.engines import (
    get_compile_mode,
    uses_gpu_kernels,
    uses_stock_theano,
)

_compile_lock = threading.Lock()
# libgpuarray is not thread-safe. Reentrant, because one function may call another (beam search).
_gpu_lock = threading.RLock()


@contextmanager
def disable_stack_traces() -> Iterator[None]:
    """Stop Theano from recording a stack trace for each new variable, during a block.

    Recording is slow, and the trace of a generated variable does not point to the user's code.
    """
    with theano.change_flags({"traceback.limit": 0}):
        yield


class Function:
    """A compiled Theano function that any thread may call.

    It replaces `theano.function`, which runs g++ once for every operation. `Function` runs
    NumPy, BLAS and a few generated kernels on a CPU, and generated kernels and cuBLAS on a GPU.

    Parameters
    ----------
    inputs : sequence of tensors
        The symbolic arguments. Values are downcast to their dtypes, and unused ones are allowed.
    outputs : tensor, list of tensors or dict of tensors
        The results. A call returns NumPy arrays in the same structure.
    updates : mapping of shared variable to tensor, optional
        New values that each call assigns, such as the result of `lasagne.updates.adam`.
    gradients : sequence of tensors, optional
        The gradients from which `updates` were built. On a CPU, the updates that are element-wise
        functions of one gradient then run as one in-place kernel. This only affects speed.
    engine : {"fused", "scan", "stock"}, default "fused"
        The engine that the graph was built with; see `lasagne_daps.common.recurrence.recur`.
    keep_on_device : collection of tensors, optional
        Members of a list of `outputs` that only other `Function`s will read. On a GPU they are
        returned as handles to device memory, without a transfer to the host. It may also list
        integer `inputs` that will be given such handles.

    Attributes
    ----------
    compiled : theano.compile.Function
        The underlying Theano function.

    Examples
    --------
    >>> from lasagne_daps.common.backend import T
    >>> x = T.vector()
    >>> float(Function([x], (x**2).sum())([3, 4]))
    25.0
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Any,
        updates: Mapping[Tensor, Tensor] | None = None,
        gradients: Sequence[Tensor] = (),
        engine: str = "fused",
        keep_on_device: Collection[Tensor] = (),
    ) -> None:
        inputs, updates, rewrite_tags = list(inputs), dict(updates or {}), []
        givens: dict[Tensor, Tensor] = {}
        self._run_on_gpu = None
        device.attach_thread()
        if uses_gpu_kernels(engine):
            # Imported here because it needs pygpu.
            from lasagne_daps.common.runtime.gpu import lowering

            if lowering.supports_graph(outputs, updates):
                self._run_on_gpu, rewrite_tags = lowering.call_function, [lowering.REWRITE_TAG]
                inputs, outputs, givens = lowering.lower_signature(inputs, outputs, keep_on_device)
            else:
                engine = "stock"
        elif not uses_stock_theano(engine):
            with _compile_lock, disable_stack_traces():
                updates = fuse_updates(updates, gradients)
        self._inputs = inputs
        self._call_lock = _gpu_lock if device.is_gpu_selected() else threading.Lock()
        flags = {} if uses_stock_theano(engine) else {"cxx": ""}
        with self._call_lock, _compile_lock, theano.change_flags(**flags), disable_stack_traces():
            self.compiled = theano.function(
                inputs,
                outputs,
                get_compile_mode(engine, *rewrite_tags),
                list(updates.items()),
                givens,
                allow_input_downcast=True,
                on_unused_input="ignore",
            )
            if self._run_on_gpu:
                lowering.prepare_function(self.compiled)

    def __call__(self, *arguments: Any) -> Any:
        """Compute the outputs from one value for each input, and apply the updates."""
        device.attach_thread()
        with self._call_lock:
            if self._run_on_gpu:
                return self._run_on_gpu(self.compiled, self._inputs, arguments)
            with limit_blas_threads():
                return self.compiled(*arguments)
