"""C3D in PyTorch, with the parameter names of the widely shared `c3d.pickle`."""

import torch
from torch import nn
from torch.nn.functional import interpolate, max_pool3d, relu

LAYER_SIZES = (64, 128, 256, 256, 512, 512, 512, 512, 4096, 4096)


class C3D(nn.Module):
    """C3D up to fc7's ReLU. fc8 is unused, and only completes the state dict."""

    def __init__(self, layer_sizes: tuple[int, ...] = LAYER_SIZES) -> None:
        super().__init__()
        names = ("1", "2", "3a", "3b", "4a", "4b", "5a", "5b")
        for name, n_inputs, n_outputs in zip(names, (3, *layer_sizes), layer_sizes, strict=False):
            self.add_module(f"conv{name}", nn.Conv3d(n_inputs, n_outputs, 3, padding=1))
        self.fc6 = nn.Linear(layer_sizes[7] * 16, layer_sizes[8])
        self.fc7 = nn.Linear(layer_sizes[8], layer_sizes[9])
        self.fc8 = nn.Linear(layer_sizes[9], 487)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = max_pool3d(relu(self.conv1(x), True), (1, 2, 2))
        x = max_pool3d(relu(self.conv2(x), True), 2)
        x = max_pool3d(relu(self.conv3b(relu(self.conv3a(x), True)), True), 2)
        x = max_pool3d(relu(self.conv4b(relu(self.conv4a(x), True)), True), 2)
        x = max_pool3d(relu(self.conv5b(relu(self.conv5a(x), True)), True), 2, ceil_mode=True)
        return relu(self.fc7(relu(self.fc6(x.flatten(1)))))


def build_random_c3d(layer_sizes: tuple[int, ...] = LAYER_SIZES, seed: int = 0) -> C3D:
    """Return a C3D whose random weights map pixels of order 100 to an fc7 of order 1."""
    torch.manual_seed(seed)
    model = C3D(layer_sizes).requires_grad_(False)
    for layer in model.children():
        nn.init.kaiming_normal_(layer.weight)
        nn.init.normal_(layer.bias, std=0.1)
    model.conv1.weight /= 256
    return model.eval()


def preprocess_clip(frames: torch.Tensor, mean: torch.Tensor) -> torch.Tensor:
    """Resize, center and crop uint8 BGR `frames` (16, H, W, 3). `mean` is (3, 16, 128, 171)."""
    resized = interpolate(frames.permute(3, 0, 1, 2).float(), (128, 171), mode="bilinear")
    return (resized.round() - mean)[..., 8:120, 29:141]
