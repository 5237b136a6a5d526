"""The text of `wsdec info`."""

from dataclasses import asdict

from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runs.checkpoints import read_code_versions
from lasagne_daps.common.runs.settings import format_settings
from wsdec_theano.inference.checkpoint_io import load_model
from wsdec_theano.model.vocabulary import SPECIAL_TOKENS
from wsdec_theano.recipes import FRAMES_PER_STEP, RECIPES
from wsdec_theano.schedule import Schedule


def describe_model(path: PathLike) -> str:
    """Summarize a checkpoint's input features, vocabulary and training."""
    checkpoint, settings = load_model(path, parts=("weights",))
    metadata, history = checkpoint.about, checkpoint.history
    defaults = asdict(RECIPES.get(metadata["recipe"], settings))
    changed = {name: value for name, value in asdict(settings).items() if value != defaults[name]}
    words = metadata["words"][len(SPECIAL_TOKENS) :]
    losses = {k: v for epoch in history for k, v in epoch.items() if isinstance(v, float)}
    weight_count = sum(weights.size for weights in checkpoint.weights.values())
    # Checkpoints without "video_count" have their schedule in epochs, and do not need it.
    schedule = Schedule(settings, metadata.get("video_count", 1))
    pretrain_epochs = min(schedule.count_pretraining_epochs(history), len(history))
    stride = max(FRAMES_PER_STEP, metadata["stride"])
    fields = {
        "Model": f"WS-DEC, {metadata['recipe']} recipe, {weight_count:,} weights",
        "Other settings": format_settings(changed),
        "Features": f"dimension {metadata['width']}, one vector every {stride} frames",
        "Encoder": " ".join(filter(None, [metadata.get("encoder"), metadata.get("weights")])),
        "Frame rate": metadata["fps"] and f"{metadata['fps']:.4g}",
        "PCA": metadata["basis"],
        "Words": f"{len(words):,}; the most frequent are: {' '.join(words[:12])}",
        "Trained on": "synthetic " * metadata["synthetic"]
        + f"sentences {'with' if settings.uses_timestamps else 'without'} timestamps",
        "Epochs": f"{len(history)}, of which {pretrain_epochs} pretrained",
        "Last losses": ", ".join(f"{name} {value:.4g}" for name, value in losses.items()),
        "Minimum score": metadata.get("min_score"),
        "Started from": metadata.get("init"),
        "Trained by": ", then ".join(read_code_versions(path, "wsdec")),
    }
    return "\n".join(f"{name + ':':16}{value}" for name, value in fields.items() if value)
