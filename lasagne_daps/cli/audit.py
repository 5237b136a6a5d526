"""The `daps audit` command."""

import warnings
from pathlib import Path

from lasagne_daps.audit.plan import SCALABLE_PARTS, SKIPPABLE_PARTS
from lasagne_daps.common.cli import (
    Arguments,
    Parser,
    add_dataset_arguments,
    add_device_argument,
    add_scheduler_argument,
    add_set_argument,
    make_dataset,
)
from lasagne_daps.common.errors import InputError
from lasagne_daps.common.runs.settings import split_settings


def add_audit_arguments(parser: Parser) -> None:
    """Add the options of `daps audit` to `parser`."""
    add_dataset_arguments(parser)
    add_set_argument(parser)
    add_device_argument(parser)
    add_scheduler_argument(parser)
    parser.add_argument(
        "--skip",
        action="append",
        default=[],
        metavar="PARTS",
        help=f"parts to leave out, separated by spaces: {' '.join(SKIPPABLE_PARTS)}",
    )
    parser.add_argument(
        "--small",
        action="append",
        default=[],
        metavar="PARTS",
        help=f"parts to run with smaller models, separated by spaces: {' '.join(SCALABLE_PARTS)}",
    )
    parser.add_argument(
        "--budget",
        choices=["recipe", "authors"],
        default="recipe",
        help="train for each recipe's optimizer steps, or for the authors', which a claim needs in "
        "order to fail (default: recipe)",
    )
    parser.add_argument(
        "--description",
        default="",
        metavar="TEXT",
        help="what the videos, features and annotations are, for the top of the report",
    )
    parser.add_argument(
        "--paper-features",
        choices=["yes", "no"],
        help="declare that the features are the paper's, and skip the test of their statistics",
    )
    parser.add_argument(
        "--out", metavar="DIRECTORY", help="the output directory (default: one under runs/audit)"
    )


def run_audit(arguments: Arguments) -> None:
    """Test the claims of both papers on a data set, and write report.html and audit.json."""
    from lasagne_daps import open_run
    from lasagne_daps.audit.conformance import describe_failures
    from lasagne_daps.audit.runner import REPORT_FILE, write_audit
    from lasagne_daps.audit.trials import AuditOptions

    # Between two jobs, Joblib replaces a worker whose memory has grown. That is not an error.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    dataset = make_dataset(arguments)
    directory = Path(arguments.out or Path("runs", "audit", open_run(dataset).data.get_label()))
    options = AuditOptions(
        dataset,
        directory,
        overrides=split_settings(" ".join(arguments.set)),
        skip=" ".join(arguments.skip).split(),
        small=" ".join(arguments.small).split(),
        authors_budget=arguments.budget == "authors",
        description=" ".join(arguments.description.split()),
        paper_features=arguments.paper_features == "yes",
        device=arguments.device,
        scheduler=arguments.scheduler,
    )
    audit = write_audit(options)
    if failures := describe_failures(audit["conformance"]):
        raise InputError(f"{failures}; see {directory / REPORT_FILE}")
    for claim in audit["paper_claims"]:
        caveats = f" ({'; '.join(claim['caveats'])})" if claim["caveats"] else ""
        print(f"{claim['verdict']:<13} {claim['id']}: {claim['text']}{caveats}. {claim['reason']}")
    print(f"Wrote {directory / REPORT_FILE}")
