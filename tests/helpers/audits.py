"""An audit.json with random scores, wide tables, and markup wherever a user's text can appear."""

import json
import shlex

import numpy as np

from lasagne_daps.audit.runner import FORMAT_VERSION

MARKUP = "<img src=x onerror=\"document.title='run'\"> | *a* [b](c) &amp; {{ 1 }} $x^$ ``` é"
ARGUMENTS = [
    *("--features", f"my data/{'long-' * 12}features.hdf5", "--feature-stride", "16"),
    *("--train", "two  spaces --test.csv", "--test", MARKUP, "--small", "released ablations"),
]
COMMAND = shlex.join(["daps", "audit", *ARGUMENTS])
METRICS = {
    "daps": ["AR@50", "AR@100", "AR@200", "AR@500", "AR@1000"],
    "wsdec": ["METEOR", "CIDEr", "ROUGE_L", "Bleu_4", "Recall", "mIoU", "R@1_0.5"],
}


def make_estimate(value):
    return {"value": value, "sd": 0.004, "interval": [value - 0.021, value + 0.032]}


def make_table(model_type, title, labels, generator):
    rows, metrics = [], METRICS[model_type]
    values = generator.uniform(0.1, 0.6, (len(labels), len(metrics)))
    for index, label in enumerate(labels):
        scores = {}
        for metric, value, baseline in zip(metrics, values[index], values[0], strict=True):
            scores[metric] = make_estimate(value) | {"capped": metric == "AR@1000"}
            if index:
                scores[metric]["difference"] = make_estimate(value - baseline)
        facts = {
            "settings": dict.fromkeys(["K", "T", "depth", "width", "starts"], 8 + index),
            "fixed_point": {"movement": [0.2, 0.1]},
            "samples": {MARKUP: [[0, 4, MARKUP]]},
        }
        is_trained, is_small = label != "Random segments", label == "released"
        configs = [f"configs/a #1/{model_type}-{index}-seed{seed}.toml" for seed in range(3)]
        rows.append(
            {
                "label": label,
                "note": "",
                "seeds": 3,
                "scores": scores,
                "steps": {"training": [200, 210, 200] if is_small else [4700] * 3},
                "converged": [not is_small, True, True],
                "scaled_down": "width=64 batch=64" if is_small else "",
                "changed": "",
                "command": COMMAND,
                "configs": configs,
                "signature": "protocol:thumos|version:1",
                "facts": [facts] * 3,
            }
            | ({} if is_trained else {"steps": None, "converged": None, "configs": [], "facts": []})
        )
    units = dict.fromkeys(metrics, "%")
    return {
        "title": title,
        "caption": "A caption.",
        "baseline": "paper",
        "units": units,
        "rows": rows,
    }


def make_study(model_type, generator, extra_row_count):
    labels = {
        "recipes": ["paper", "released"],
        "controls": ["paper", "Random segments"],
        "ablations": ["paper", "K=16", "starts=2", *(f"alpha={i}" for i in range(extra_row_count))],
    }
    tables = {k: make_table(model_type, k.capitalize(), v, generator) for k, v in labels.items()}
    time = {"value": 15.0, "sd": 3.0, "interval": None, "values": [12, 15, 18], "capped": False}
    for table in tables["recipes"], tables["ablations"]:
        table["units"]["Time"], table["rows"][0]["scores"]["Time"] = "s", time
    data = {"name": f"{model_type} {MARKUP}", "description": MARKUP, "width": 8, "test_videos": 20}
    data |= {"papers_videos": True, "stand_in": "the data are random", "left_out": {"K=9": MARKUP}}
    return {
        "data": data | {"synthetic": False, "sha256": {"features": "0" * 64}},
        "authors_steps": {"training": 4700},
        "convergence_rule": "The loss is flat.",
        "tables": tables,
    } | ({"curves": {"released": [[1, 100], [0.1, 0.4]]}} if model_type == "daps" else {})


def make_claims(model_type):
    first, *_, last = METRICS[model_type]
    claim = {"id": f"{model_type}.a", "source": "section 2", "rule": "It is higher.", "revised": ""}
    claim |= {"published": "", "reason": "A run took 4,700 steps.", "caveats": [], "table": None}
    figures = [
        {"row": "paper", "metric": first, "kind": "score"},
        {"row": "Random segments", "metric": last, "kind": "difference"},
    ]
    time = [{"row": "paper", "metric": "Time", "kind": "score"}]
    return [
        claim | {"text": "It is good", "verdict": "holds", "table": "controls", "figures": figures},
        claim
        | {"text": "It is fast", "verdict": "inconclusive", "table": "recipes", "figures": time}
        | {"revised": "The rule had no control."},
        *[claim | {"text": "It is new", "verdict": "not tested", "figures": []}] * 2,
    ]


def make_audit(*model_types, extra_row_count=0):
    generator = np.random.default_rng(0)
    check = {"name": "DAPs Eq. 1", "claim": "A step", "file": "a.py", "line": 1, "error": 1e-9}
    return {
        "version": FORMAT_VERSION,
        "commit": "abc1234",
        "code": "1.0+abc",
        "audit_code": "def",
        "machine": {"cores": 1},
        "command": COMMAND,
        "conformance": [check | {"passed": True}],
        "paper_claims": [*make_claims("daps"), *make_claims("wsdec")],
        "findings": [f"A finding on {MARKUP}"],
    } | {
        model_type: make_study(model_type, generator, extra_row_count) for model_type in model_types
    }


def write_audit_files(directory, audit):
    """Write audit.json and the config files that it names, and return `directory`."""
    directory.mkdir(exist_ok=True)
    (directory / "audit.json").write_text(json.dumps(audit))
    for model_type in METRICS.keys() & audit:
        for table in audit[model_type]["tables"].values():
            for path in (directory / name for row in table["rows"] for name in row["configs"]):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text('features = "data/features.hdf5"\n')
    return directory
