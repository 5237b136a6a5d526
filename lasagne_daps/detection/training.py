"""The last step of training: fit and assess the classifier, and add it to the checkpoint."""

from pathlib import Path

from lasagne_daps.common.annotations import Video
from lasagne_daps.common.errors import logger
from lasagne_daps.common.files import compute_fingerprint
from lasagne_daps.common.runs.checkpoints import PARTS, load_checkpoint
from lasagne_daps.detection.labels import collect_labels, count_actions, make_clips
from lasagne_daps.detection.report import DEFAULT_THRESHOLD, format_report
from lasagne_daps.training.dataset import TrainingSet

# The weights that a new classifier replaces.
_CLASSIFIER_PREFIXES = ("segments.", "classifier.", "tracer.")


def add_classifier(model_path: Path, data: TrainingSet, *, upgrade: bool) -> None:
    """Fit the classifier of the checkpoint at `model_path`, unless it is up to date.

    This also stores the score threshold and the held-out report, and logs the report. A checkpoint
    that predates classifiers gets one only if `upgrade` is set.
    """
    metadata = load_checkpoint(model_path, "daps", ()).about
    videos = {**data.annotations, **data.held_out}
    digest = compute_fingerprint(
        {name: _list_labeled_segments(video) for name, video in videos.items()}
    )
    if metadata.get("labelled") == digest or not (upgrade or "fitted" in metadata):
        return
    # These import Theano and SciPy, which is slow.
    from lasagne_daps.detection.assessment import assess_training
    from lasagne_daps.detection.classifier_training import add_sliding_windows, fit_classifier

    features, settings = data.features, data.plan.settings
    labels = collect_labels(videos, features)
    clips = make_clips(videos, features, labels)
    if not count_actions(clips):
        return
    checkpoint = load_checkpoint(model_path, "daps", PARTS)
    checkpoint.weights = {
        k: v for k, v in checkpoint.weights.items() if not k.startswith(_CLASSIFIER_PREFIXES)
    }
    uses_windows, report = assess_training(checkpoint, data, clips, labels)
    classifier = fit_classifier(features, clips, len(labels), settings.step, settings.seed)
    if uses_windows:
        classifier = add_sliding_windows(classifier, clips)
        logger.info(
            "With %d actions, the classifier scores sliding windows, not the network's proposals",
            count_actions(clips),
        )
    checkpoint.weights |= classifier.to_weights()
    checkpoint.about |= {
        "labels": labels,
        "min_score": report["min_score"] if report else DEFAULT_THRESHOLD,
        "report": report,
        "labelled": digest,
    }
    checkpoint.save(model_path)
    if report:
        logger.info("%s", format_report(report))
    else:
        logger.warning(
            "No action could be held out, so the detector is untested and its score threshold is "
            "the default, %g; annotate more actions, or give SET=cross_validate=true",
            DEFAULT_THRESHOLD,
        )


def _list_labeled_segments(video: Video) -> list:
    labels = video.labels or [""] * len(video.ambiguous)
    return sorted(zip(video.frames().tolist(), labels, video.ambiguous.tolist(), strict=True))
