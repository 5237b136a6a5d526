"""The text that `daps info` prints."""

from dataclasses import asdict

from lasagne_daps.common.files import PathLike
from lasagne_daps.common.runs.checkpoints import read_arrays, read_code_versions
from lasagne_daps.common.runs.settings import format_settings
from lasagne_daps.evaluation.precision_recall import MIN_USABLE_F1
from lasagne_daps.inference.checkpoint_io import load_model
from lasagne_daps.recipes import RECIPES


def describe_model(path: PathLike, overrides: str = "") -> str:
    """Summarize a model's architecture, input features, labels and training."""
    checkpoint, settings = load_model(path, None, overrides)
    metadata, history = checkpoint.about, checkpoint.history
    recipe = asdict(RECIPES.get(metadata["recipe"], settings))
    changed = {name: value for name, value in asdict(settings).items() if value != recipe[name]}
    sizes = {name: getattr(settings, name) for name in ("T", "N", "K", "scales", "depth", "width")}
    n_weights = sum(array.size for name, array in checkpoint.weights.items() if name != "anchors")
    last_epoch = {k: v for k, v in (history or [{}])[-1].items() if isinstance(v, float)}
    fields = {
        "Model": f"DAPs, {metadata['recipe']} recipe, {n_weights:,} weights",
        "Network": format_settings(sizes),
        "Other settings": format_settings({k: v for k, v in changed.items() if k not in sizes}),
        "Features": f"{metadata['width']} dimensions, read every {settings.spacing} frames",
        "Encoder": " ".join(filter(None, [metadata.get("encoder"), metadata.get("weights")])),
        "Frame rate": metadata.get("rate") and f"{metadata['rate']:.5g}",
        "PCA": metadata["basis"]
        and metadata["basis"] + ", stored in this file" * bool(read_arrays(path, ("pca/",))),
        "Labels": ", ".join(metadata.get("labels", [])),
        "Detects from": "sliding windows, scored by the segment classifier"
        if len(checkpoint.weights.get("segments.window_lengths", ()))
        else "the network's proposals"
        + ", and a frame classifier" * ("tracer.W" in checkpoint.weights),
        "Confident from": f"{metadata['min_score']:.2f}" if "min_score" in metadata else "",
        "Held-out F1": (report := metadata.get("report"))
        and f"{100 * report['f1']:.1f}, on {report['source']}"
        + "; this detector is not usable" * (report["f1"] < MIN_USABLE_F1),
        "Trained for": history
        and f"{len(history)} epochs" + ", on synthetic data" * metadata["synthetic"],
        "Last epoch": ", ".join(f"{name} {value:.4g}" for name, value in last_epoch.items()),
        "Started from": metadata.get("init"),
        "Trained by": ", then ".join(read_code_versions(path, "daps")),
    }
    return "\n".join(f"{name + ':':16}{value}" for name, value in fields.items() if value)
