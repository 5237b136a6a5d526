"""Scores for dense captions and sentence localization. This package does not import Theano."""

from lasagne_daps.common.scoring.reports import write_comparison
from lasagne_daps.common.scoring.scores import VideoScores
from wsdec_theano.scoring.captions import (
    CAPTION_METRICS,
    evaluate_captions,
    require_scorable,
    score_captions,
)
from wsdec_theano.scoring.comparison import compare, compare_scores, compare_systems
from wsdec_theano.scoring.java import require_java
from wsdec_theano.scoring.localization import (
    LOCALIZATION_METRICS,
    evaluate_localization,
    score_localization,
)
from wsdec_theano.scoring.meteor import Meteor
from wsdec_theano.scoring.report import format_comparison, format_table, merge_metrics

__all__ = [
    "CAPTION_METRICS",
    "LOCALIZATION_METRICS",
    "Meteor",
    "VideoScores",
    "compare",
    "compare_scores",
    "compare_systems",
    "evaluate_captions",
    "evaluate_localization",
    "format_comparison",
    "format_table",
    "merge_metrics",
    "require_java",
    "require_scorable",
    "score_captions",
    "score_localization",
    "write_comparison",
]
