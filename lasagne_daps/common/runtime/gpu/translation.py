"""Building a graph of GPU and host variables from one that has only host variables."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lasagne_daps.common.backend import T, Tensor, theano
from lasagne_daps.common.runtime.gpu import arrays

gpu = theano.gpuarray


class PythonCall(theano.Op):
    """Calls `function` on its inputs. With `view`, the outputs may share the first's memory."""

    def __init__(
        self, function: Callable[..., Any], output_types: Sequence[Any], view: bool = False
    ) -> None:
        self.function, self.output_types = function, output_types
        self.view_map = {i: [0] for i in range(len(output_types))} if view else {}

    def make_node(self, *inputs: Tensor) -> theano.Apply:
        """Apply the Op to `inputs`."""
        return theano.Apply(self, inputs, [make_output() for make_output in self.output_types])

    def make_thunk(
        self, node: theano.Apply, storage_map: Any, compute_map: Any, *_: Any, **__: Any
    ) -> Any:
        """Return a closure that runs `node`, with less overhead than Theano's wrapper."""
        inputs, outputs = ([storage_map[v] for v in vs] for vs in (node.inputs, node.outputs))
        function, first_output = self.function, outputs[0]

        def run_single_output() -> None:
            first_output[0] = function(*[cell[0] for cell in inputs])
            computed[0] = True

        def run_multiple_outputs() -> None:
            results = function(*[cell[0] for cell in inputs])
            for variable, cell, result in zip(node.outputs, outputs, results, strict=True):
                cell[0], compute_map[variable][0] = result, True

        computed = compute_map[node.outputs[0]]
        thunk = run_multiple_outputs if outputs[1:] else run_single_output
        vars(thunk).update(inputs=inputs, outputs=outputs, lazy=False)
        return thunk

    def __str__(self) -> str:
        function = getattr(self.function, "func", self.function)
        return getattr(function, "__name__", type(function).__name__)


def get_device_type(variable: Tensor) -> Any:
    """Return the GPU type with the dtype and broadcast pattern of `variable`."""
    return gpu.GpuArrayType(variable.dtype, variable.broadcastable)


def get_host_type(variable: Tensor) -> Any:
    """Return the host type with the dtype and broadcast pattern of `variable`."""
    return T.TensorType(variable.dtype, variable.broadcastable)


def call_on_device(
    function: Callable[..., Any],
    inputs: Iterable[Tensor],
    like: Sequence[Tensor],
    view: bool = False,
) -> list[Tensor]:
    """Return the outputs of `function`: GPU variables with the dtypes and ranks of `like`."""
    return PythonCall(function, list(map(get_device_type, like)), view).make_node(*inputs).outputs


class Translation:
    """Maps each variable of the original graph to a new one, which is transferred at most once.

    Attributes
    ----------
    replacements : dict
        The new variable of each node output that has been lowered.
    """

    def __init__(self) -> None:
        self.replacements: dict[Tensor, Tensor] = {}
        self._transferred: dict[Tensor, Tensor] = {}

    def get_replacement(self, variable: Tensor) -> Tensor:
        """Return the new variable for `variable`, wherever it is."""
        return self.replacements.get(variable, variable)

    def is_on_device(self, variable: Tensor) -> bool:
        """Return whether the new variable for `variable` is on the GPU."""
        return isinstance(self.get_replacement(variable).type, gpu.GpuArrayType)

    def to_device(self, variable: Tensor) -> Tensor:
        """Return the new variable for `variable`, uploaded if it is a host tensor."""
        new = self.get_replacement(variable)
        if not isinstance(new.type, T.TensorType):
            return new
        if new not in self._transferred and isinstance(new, theano.Constant):
            self._transferred[new] = gpu.GpuArrayConstant(get_device_type(new), _upload(new.data))
        return self._transferred.setdefault(new, *call_on_device(_upload, [new], [new]))

    def to_host(self, variable: Tensor) -> Tensor:
        """Return the new variable for `variable`, downloaded if it is on the GPU."""
        new = self.get_replacement(variable)
        if not self.is_on_device(variable):
            return new
        return self._transferred.setdefault(new, PythonCall(_download, [get_host_type(new)])(new))


# These look up `arrays` on each call, so that tests can record the transfers.
def _upload(array: np.ndarray) -> arrays.GpuArray:
    return arrays.upload(array)


def _download(array: arrays.GpuArray) -> np.ndarray:
    return arrays.download(array)
