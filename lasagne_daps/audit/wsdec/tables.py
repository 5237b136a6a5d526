"""WS-DEC's tables in audit.json."""

from lasagne_daps.audit import columns, plan
from lasagne_daps.audit.results import COMMON_SECTIONS, Results, Row, make_table
from lasagne_daps.audit.wsdec.controls import CONTROLS
from lasagne_daps.audit.wsdec.fixed_point import N_ROUNDS, OWN_EVENTS, OWN_POINTS

CAPTION_METRICS = ("METEOR", "CIDEr", "ROUGE_L", "Bleu_4", "Precision", "Recall")
LOCALIZATION_METRICS = ("mIoU", "R@1_0.1", "R@1_0.3", "R@1_0.5")
EVENT_COUNT, EVALUATOR_2019 = "Events", "densevid_eval of 2019"
_UNITS = dict.fromkeys(("METEOR", "CIDEr", "Recall", "mIoU", "R@1_0.5"), "%")
_UNITS[EVENT_COUNT] = "events"
# Each experiment's title, caption and columns.
_EXPERIMENTS = {
    "merging": (
        "Without merging",
        "Repeats is the fraction of events that repeat an earlier sentence at a tIoU above 0.5.",
        {"METEOR": "%", "CIDEr": "%", "Repeats": "%", EVENT_COUNT: "events"},
    ),
    "encoder": ("A shared video encoder", "The paper recipe has separate encoders.", _UNITS),
    "baselines": (
        "The authors' baselines",
        "Without classification, the localizer regresses a segment directly. Without regression, "
        "it selects an anchor. The pretrained captioner's localizer is untrained.",
        _UNITS,
    ),
}


def make_tables(results: Results) -> Row:
    """Return the "tables" of the study."""
    units = dict.fromkeys((*CAPTION_METRICS, *LOCALIZATION_METRICS), "%") | {EVENT_COUNT: "events"}
    recipes = results.get_models("recipes")
    tables = {"recipes": make_table(*COMMON_SECTIONS["recipes"], units, recipes)}
    for model in recipes:
        names = [k for k in CONTROLS if k in results.list_systems("recipes", model.label)]
        tables["controls" if model.label == plan.PAPER else f"controls-of-{model.label}"] = (
            make_table(
                f"Controls of the {model.label} recipe",
                "The first controls predict as many events as the model, with the most frequent "
                "training sentence. The best constant segment is chosen on the training videos. "
                "With shuffled features, the model reads another video.",
                _UNITS,
                [model, *(results.get_control(name, "recipes", model.label) for name in names)],
            )
        )
    tables |= make_iteration_tables(results)
    for section, description in _EXPERIMENTS.items():
        if results.has_experiment("wsdec", section):
            tables[section] = make_table(*description, results.get_models(section))
    for section in "departures", "ablations":
        if models := results.get_models(section):
            tables[section] = make_table(*COMMON_SECTIONS[section], _UNITS, models)
    tables["evaluator"] = make_table(
        "The evaluator's versions",
        "The same captions. All other tables follow densevid_eval of 2018.",
        dict.fromkeys(CAPTION_METRICS[:4], "%"),
        [recipes[0], results.get_control(EVALUATOR_2019)],
    )
    return {"tables": tables}


def make_iteration_tables(results: Results) -> Row:
    """Return the tables of the measurements of `fixed_point.measure_iteration`."""
    names = columns.FIT, columns.CONVERGED, columns.CONTRACTING
    return {
        "fixed-point": make_table(
            "Fixed points",
            f"Segments after {N_ROUNDS} rounds without filtering or merging. {columns.FIT} is with "
            "an event of the video. The standard deviations (SD) are in percent of the video.",
            dict.fromkeys((*names, columns.SPREAD_OVER_SEGMENTS, columns.SPREAD_OVER_VIDEOS), "%"),
            [results.get_model(system=OWN_POINTS), results.get_control(columns.OTHER_POINTS)],
        ),
        "near-starts": make_table(
            "Initial segments near and far from events",
            f"{columns.CONTRAST} is the tIoU of a segment before and after one round, for near "
            "segments minus far ones.",
            {columns.CONTRAST: "%"},
            [results.get_model(system=OWN_EVENTS), results.get_control(columns.OTHER_EVENTS)],
        ),
    }
