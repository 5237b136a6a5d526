"""DAPs: deep action proposals (Escorcia et al., ECCV 2016) in Theano and Lasagne.

`cli` calls `stages`, which joins `training`, `inference` and `evaluation`; `recipes` holds every
setting. docs/code.md is the map.

May import: nothing else.
"""

from lasagne_daps.common.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    {
        "lasagne_daps.common.annotations": "read_annotations",
        "lasagne_daps.common.encoders": "extract_features video_features",
        "lasagne_daps.common.annotations.validation": "check_dataset",
        "lasagne_daps.common.runs.datasets": "Dataset",
        "lasagne_daps.common.errors": "InputError",
        "lasagne_daps.common.features": "open_features write_features",
        "lasagne_daps.video_pipeline": "train_detector",
        "lasagne_daps.evaluation": "compare evaluate evaluate_detections "
        "format_comparison format_table",
        "lasagne_daps.model.layers": "PeepholeLSTMLayer",
        "lasagne_daps.inference.checkpoint_io": "export_model load_model",
        "lasagne_daps.evaluation.proposal_files": "read_proposals write_proposals",
        "lasagne_daps.predictor": "detect load propose",
        "lasagne_daps.recipes": "RECIPES Settings",
        "lasagne_daps.inference.results": "write_results",
        "lasagne_daps.stages": "evaluate_run find_anchors open_run prepare_features "
        "propose_run train",
    }
)
