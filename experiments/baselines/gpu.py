"""Time the PyTorch baselines of `make check-gpu`, in any Python that has PyTorch and NumPy.

    python -m experiments.baselines.gpu inputs.npz DEVICE

The inputs are on the device before timing starts. The seconds for each task are printed as JSON.
"""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import methodcaller

import numpy as np
import torch

from experiments.baselines.lstm import TorchNetwork
from experiments.baselines.wsdec import Model, pad_batch
from experiments.bench.timing import time_interleaved

Tasks = Iterator[tuple[str, dict[str, Callable[[], object]]]]


def generate_daps_tasks(inputs: Mapping[str, np.ndarray], device: str) -> Tasks:
    """Yield inference and a training step at each batch size."""
    weights = {key.partition("/")[2]: inputs[key] for key in inputs if key.startswith("weights/")}
    networks = {
        "PyTorch nn.LSTM": TorchNetwork(weights, peepholes=False, device=device),
        "PyTorch peephole cell": TorchNetwork(weights, device=device),
    }
    for size in inputs["batch_sizes"]:
        x = torch.tensor(inputs["table"][inputs["index"][:size].T], device=device)
        y, a = (torch.tensor(inputs[key][:size], device=device) for key in "ya")
        for task, step in {
            "Inference": methodcaller("predict_confidences", x),
            "Training": methodcaller("run_train_step", x, y, a, 1),
        }.items():
            yield f"{task}, batch {size}", {k: partial(step, n) for k, n in networks.items()}


def generate_wsdec_tasks(inputs: Mapping[str, np.ndarray], device: str) -> Tasks:
    """Yield WS-DEC's four steps, each on packed and on padded sequences."""
    videos, sentences = (
        np.split(inputs[key], np.cumsum(inputs[f"{key}_lengths"])[:-1]) for key in ("V", "C")
    )
    feature_dim, H, vocabulary_size, anchor_count, captioned_count = inputs["sizes"].tolist()
    V, C, anchor_videos, captioned_videos = (
        tuple(tensor.to(device) for tensor in pad_batch(sequences))
        for sequences in (videos, sentences, videos[:anchor_count], videos[:captioned_count])
    )
    if device == "cuda":
        # `set_default_device` would add overhead to every PyTorch call.
        torch.set_default_tensor_type("torch.cuda.FloatTensor")
    models = {
        "PyTorch, packed": Model(feature_dim, H, vocabulary_size, packed=True),
        "PyTorch, padded": Model(feature_dim, H, vocabulary_size, packed=False),
    }
    for task, step in {
        "Pretraining": methodcaller("pretrain", V, C),
        "L_c + L_s": methodcaller("cycle", V, C),
        "L_a captions": methodcaller("caption", anchor_videos, 0),
        "Captioning": methodcaller("caption", captioned_videos, 1),
    }.items():
        yield task, {name: partial(step, model) for name, model in models.items()}


def main(inputs_path: str, device: str) -> None:
    """Time all tasks in float32, without TF32."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    def run_and_synchronize(step: Callable[[], object]) -> None:
        step()
        if device == "cuda":
            torch.cuda.synchronize()

    with np.load(inputs_path) as inputs:
        seconds = {
            task: time_interleaved(
                {name: partial(run_and_synchronize, step) for name, step in steps.items()},
                inputs["round_count"],
            )
            for generate_tasks in (generate_daps_tasks, generate_wsdec_tasks)
            for task, steps in generate_tasks(inputs, device)
        }
    print(json.dumps({"torch": torch.__version__, "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
