"""Scoring proposals by average recall (Eq. 3), and detections by mean average precision."""

from lasagne_daps.common.scoring.reports import write_comparison
from lasagne_daps.evaluation.analysis import analyze_detections
from lasagne_daps.evaluation.analysis_report import format_analysis, write_analysis
from lasagne_daps.evaluation.comparison import compare, compare_systems
from lasagne_daps.evaluation.detection import evaluate_detections
from lasagne_daps.evaluation.inputs import validate_test_annotations
from lasagne_daps.evaluation.scores import evaluate, score_proposals
from lasagne_daps.evaluation.tables import format_comparison, format_table, merge_metrics

__all__ = [
    "analyze_detections",
    "compare",
    "compare_systems",
    "evaluate",
    "evaluate_detections",
    "format_analysis",
    "format_comparison",
    "format_table",
    "merge_metrics",
    "score_proposals",
    "validate_test_annotations",
    "write_analysis",
    "write_comparison",
]
