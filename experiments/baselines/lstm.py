"""DAPs' network in ONNX Runtime and in PyTorch, from the same weights as ours."""

from collections.abc import Callable, Mapping

import numpy as np
import torch

Weights = Mapping[str, np.ndarray]


def build_onnx_network(
    weights: Weights, n_threads: int
) -> Callable[[np.ndarray], list[np.ndarray]]:
    """Return ONNX's peephole LSTM with both heads, as a function of (steps, windows, features)."""
    # Imported late: `make check-gpu` runs `TorchNetwork` in a Python that may have only PyTorch.
    import onnx
    import onnxruntime
    from onnx import helper, numpy_helper

    H = len(weights["lstm0.W_h"])
    # ONNX orders the gates i, o, f, c, and the peepholes i, o, f.
    columns = np.arange(4 * H).reshape(4, H)[[0, 3, 1, 2]].ravel()
    constants = {
        "W": weights["lstm0.W_x"][:, columns].T[None],
        "R": weights["lstm0.W_h"][:, columns].T[None],
        "B": np.append(weights["lstm0.b"].ravel()[columns], np.zeros(4 * H, np.float32))[None],
        "P": weights["lstm0.w_c"][[0, 2, 1]].reshape(1, -1),
        **{name: value for name, value in weights.items() if name.startswith(("loc", "conf"))},
    }
    nodes = [
        helper.make_node("LSTM", ["x", "W", "R", "B", "", "", "", "P"], ["", "h"], hidden_size=H),
        helper.make_node("Flatten", ["h"], ["last"], axis=2),
        helper.make_node("Gemm", ["last", "location.W", "location.b"], ["s"]),
        helper.make_node("Gemm", ["last", "confidence.W", "confidence.b"], ["logit"]),
        helper.make_node("Sigmoid", ["logit"], ["c"]),
    ]
    x, s, c = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * rank)
        for name, rank in {"x": 3, "s": 2, "c": 2}.items()
    )
    initializers = [
        numpy_helper.from_array(np.ascontiguousarray(v), k) for k, v in constants.items()
    ]
    graph = helper.make_graph(nodes, "daps", [x], [s, c], initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = n_threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda windows: session.run(None, {"x": windows})


class TorchNetwork:
    """A peephole LSTM with its input projection outside the loop, or `nn.LSTM`."""

    def __init__(self, weights: Weights, peepholes: bool = True, device: str = "cpu") -> None:
        self.weights = {
            k: torch.tensor(v, device=device, requires_grad=True) for k, v in weights.items()
        }
        n_inputs, n_units = len(weights["lstm0.W_x"]), len(weights["lstm0.W_h"])
        self.builtin_lstm = None if peepholes else torch.nn.LSTM(n_inputs, n_units, device=device)
        params = [
            *self.weights.values(),
            *(self.builtin_lstm.parameters() if self.builtin_lstm else ()),
        ]
        self.optimizer = torch.optim.Adam(params, 1e-3, fused=True)

    def compute_heads(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the locations and logits for `x` of shape (steps, windows, features)."""
        w = self.weights
        if self.builtin_lstm:
            h = self.builtin_lstm(x)[1][0][0]
        else:
            h = c = x.new_zeros(x.shape[1], len(w["lstm0.W_h"]))
            w_ci, w_cf, w_co = w["lstm0.w_c"]
            for xW in torch.nn.functional.linear(x, w["lstm0.W_x"].T, w["lstm0.b"].flatten()):
                i, f, g, o = torch.addmm(xW, h, w["lstm0.W_h"]).chunk(4, dim=1)
                c = f.addcmul(w_cf, c).sigmoid() * c + i.addcmul(w_ci, c).sigmoid() * g.tanh()
                h = o.addcmul(w_co, c).sigmoid() * c.tanh()
        return h @ w["location.W"] + w["location.b"], h @ w["confidence.W"] + w["confidence.b"]

    def predict_confidences(self, x: torch.Tensor) -> np.ndarray:
        """Return the confidences for `x`."""
        with torch.inference_mode():
            return self.compute_heads(x)[1].sigmoid().cpu().numpy()

    def run_train_step(
        self, x: torch.Tensor, y: torch.Tensor, a: torch.Tensor, alpha: float
    ) -> float:
        """Take one Adam step on Eq. 2, and return the loss."""
        s, logit = self.compute_heads(x)
        L_match = 0.5 * (y[:, :, None] * (s.view(a.shape) - a) ** 2).sum()
        L_conf = torch.nn.functional.binary_cross_entropy_with_logits(logit, y, reduction="sum")
        loss = (alpha * L_match + L_conf) / len(y)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()
