"""DINOv2 in the `transformers` library."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from transformers import Dinov2Config, Dinov2Model


def load_model(path: Path) -> Dinov2Model:
    """Load a `model.safetensors` file, and infer the configuration from its shapes."""
    arrays = load_file(path)
    hidden_size, n_layers = (
        len(arrays["layernorm.bias"]),
        sum(k.endswith("norm1.bias") for k in arrays),
    )
    config = Dinov2Config(
        hidden_size=hidden_size,
        num_hidden_layers=n_layers,
        num_attention_heads=hidden_size // 64,
        image_size=518,
    )
    return Dinov2Model.from_pretrained(None, config=config, state_dict=arrays).eval()


def normalize_images(images: np.ndarray) -> np.ndarray:
    """Normalize uint8 RGB `images` (N, 224, 224, 3) with the published processor's constants."""
    scaled = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2), np.float32)


def compute_tokens(model: Dinov2Model, pixels: np.ndarray) -> np.ndarray:
    """Return the last hidden state of every token."""
    with torch.inference_mode():
        return model(torch.from_numpy(pixels)).last_hidden_state.numpy()


def compute_features(model: Dinov2Model, pixels: np.ndarray) -> np.ndarray:
    """Return the class token, concatenated with the mean of the patch tokens."""
    tokens = compute_tokens(model, pixels)
    return np.hstack([tokens[:, 0], tokens[:, 1:].mean(1)])
