"""Write the proposal network as an ONNX model. ONNX's LSTM operator with peepholes is Eq. 1."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from lasagne_daps.common.errors import InputError
from lasagne_daps.common.files import PathLike, write_atomically
from lasagne_daps.common.runs.checkpoints import Arrays, set_values
from lasagne_daps.common.version import VERSION
from lasagne_daps.model.anchor_head import OFFSET_SCALE
from lasagne_daps.model.network import Network
from lasagne_daps.recipes import Settings

# FORMAT_VERSION is that of the inputs, outputs and metadata. ONNX 1.12 introduced the other two.
FORMAT_VERSION, OPSET_VERSION, IR_VERSION = 1, 17, 8
# ONNX orders the gates i, o, f, c and the peepholes i, o, f. Ours are i, f, c, o and i, f, o.
_GATE_ORDER, _PEEPHOLE_ORDER = [0, 3, 1, 2], [0, 2, 1]


class _GraphBuilder:
    """Collects the nodes and constants of an ONNX graph."""

    def __init__(self, onnx: Any) -> None:
        self.onnx, self.nodes, self.constants = onnx, list[Any](), list[Any]()

    def add_node(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node, and return its output's name. An input is a name, an array or a shape."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = output or f"{operator}{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def add_affine(self, x: str, W: np.ndarray, b: np.ndarray) -> str:
        """Add ``x @ W + b``."""
        return self.add_node("Add", self.add_node("MatMul", x, W), b)

    def _add_constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if isinstance(value, np.ndarray) else np.int64)
        name = f"constant{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name


def write_onnx(
    path: PathLike, weights: Arrays, settings: Settings, feature_dim: int, source: PathLike
) -> None:
    """Write the network of the model `source`, after `fold_standardization`, to `path`."""
    try:
        import onnx
    except ImportError:
        raise InputError(f'{path}: needs the onnx package; run `pip install ".[onnx]"`') from None
    network = Network(settings, feature_dim)
    set_values(network.get_weights(), weights, source)  # Validates their names and shapes.
    graph = _GraphBuilder(onnx)
    states = graph.add_node("Transpose", "steps", perm=[1, 0, 2])
    for level in range(settings.depth):
        states = _add_lstm(graph, states, weights, level, settings)
    add_heads = _add_anchored_heads if settings.readout == "anchored" else _add_dense_heads
    location, logit = add_heads(graph, states, weights, settings)
    nonlinearity = "Relu" if settings.location_head == "relu" else "Identity"
    graph.add_node(nonlinearity, location, output="location")
    graph.add_node("Sigmoid", logit, output="confidence")

    def declare_tensor(name: str, *shape: int) -> Any:
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["windows", *shape])

    inputs = [declare_tensor("steps", settings.N, network.steps.shape[1])]
    outputs = [declare_tensor("location", 2 * settings.K), declare_tensor("confidence", settings.K)]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "daps", inputs, outputs, graph.constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET_VERSION)],
        ir_version=IR_VERSION,
        model_version=FORMAT_VERSION,
        producer_name="lasagne-daps",
        producer_version=VERSION,
    )
    onnx.helper.set_model_props(model, {"settings": json.dumps(asdict(settings))})
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())


def _add_lstm(graph: _GraphBuilder, x: str, weights: Arrays, level: int, settings: Settings) -> str:
    """Add one level of the stack, from (N, windows, inputs) to (N, windows, directions * H)."""
    names = [f"lstm{level}", f"reversed{level}"][: 1 + settings.bidirectional]

    def stack_blocks(parameter: str, order: list[int]) -> np.ndarray:
        arrays = [weights[f"{name}.{parameter}"] for name in names]
        if parameter.startswith("W"):
            arrays = [W.T.reshape(len(order), settings.width, -1) for W in arrays]
        return np.stack([np.concatenate(array[order]) for array in arrays])

    W, R, b = (stack_blocks(parameter, _GATE_ORDER) for parameter in ("W_x", "W_h", "b"))
    states = graph.add_node(
        "LSTM",
        *(x, W, R, np.hstack([b, np.zeros_like(b)])),
        *("", "", ""),  # All sequences have N steps, and start from zero states.
        stack_blocks("w_c", _PEEPHOLE_ORDER),
        hidden_size=settings.width,
        direction="bidirectional" if settings.bidirectional else "forward",
    )
    by_window = graph.add_node("Transpose", states, perm=[0, 2, 1, 3])
    return graph.add_node("Reshape", by_window, [0, 0, len(names) * settings.width])


def _add_dense_heads(
    graph: _GraphBuilder, states: str, weights: Arrays, settings: Settings
) -> tuple[str, str]:
    """Add the location and logit heads on the final state of each direction."""
    h = graph.add_node("Gather", states, settings.N - 1)
    if settings.bidirectional:
        is_forward = np.arange(2 * settings.width) < settings.width
        forward = graph.add_node("Mul", h, is_forward)
        backward = graph.add_node("Mul", graph.add_node("Gather", states, 0), ~is_forward)
        h = graph.add_node("Add", forward, backward)
    location, logit = (
        graph.add_affine(h, weights[f"{name}.W"], weights[f"{name}.b"])
        for name in ("location", "confidence")
    )
    return location, logit


def _add_anchored_heads(
    graph: _GraphBuilder, states: str, weights: Arrays, settings: Settings
) -> tuple[str, str]:
    """Add `AnchoredReadoutLayer`. Whatever depends only on the anchors becomes a constant."""
    N, K, anchors = settings.N, settings.K, weights["anchors"]
    center, length = anchors.T
    start, end = (N * (center + sign * length / 2)[:, None] for sign in (-1, 1))
    step = np.arange(N)
    at_start, at_end = (1 - abs(step + 0.5 - edge) for edge in (start, end))
    inside = np.minimum(step + 1, end) - np.maximum(step, start)
    pooling = np.stack([at_start, at_end, inside], axis=2).clip(0)
    pooling /= np.maximum(pooling.sum(axis=1, keepdims=True), 1e-6)
    geometry = np.stack([np.ones(K), np.log(length) + 1.5, 2 * center - 1], axis=1)

    by_window = graph.add_node("Transpose", states, perm=[1, 0, 2])
    projected = graph.add_node("MatMul", by_window, weights["readout.W"])
    projected = graph.add_node("Reshape", projected, [0, 3 * N, settings.readout_width])
    pooled = graph.add_node("MatMul", pooling.reshape(K, 3 * N), projected)
    hidden = graph.add_node("Add", pooled, geometry @ weights["readout.W_anchor"])
    output = graph.add_affine(
        graph.add_node("Relu", hidden), weights["readout.W_out"], weights["readout.b_out"]
    )
    # From the offsets of the start and the end to those of the center and the length.
    offsets = graph.add_node("MatMul", output, np.array([[0.5, -1], [0.5, 1], [0, 0]]))
    offsets = graph.add_node("Mul", offsets, OFFSET_SCALE * length[:, None])
    location = graph.add_node("Flatten", graph.add_node("Add", offsets, anchors))
    return location, graph.add_node("Gather", output, 2, axis=2)
