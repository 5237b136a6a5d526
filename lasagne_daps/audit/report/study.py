"""One paper's results within one audit, and the names that its sections have in the report."""

from collections.abc import Sequence
from typing import NamedTuple

from lasagne_daps.audit.plan import TITLES
from lasagne_daps.audit.results import Row


class Study(NamedTuple):
    """The study of `model_type` in `audit`.

    `anchor` is unique in the report, and `table_numbers` is indexed by table id.
    """

    model_type: str
    audit: Row
    anchor: str
    table_numbers: dict[str, int]

    @property
    def results(self) -> Row:
        """The study's entry in audit.json."""
        return self.audit[self.model_type]

    @property
    def title(self) -> str:
        """The names of the model and of the data set."""
        return f"{TITLES[self.model_type]} on {self.results['data']['name']}"

    @property
    def claims(self) -> list[Row]:
        """The claims of this study's paper, with their verdicts."""
        claims = self.audit["paper_claims"]
        return [claim for claim in claims if claim["id"].startswith(f"{self.model_type}.")]

    def get_table_title(self, table_id: str) -> str:
        """Return the numbered title of the table `table_id`."""
        return f"Table {self.table_numbers[table_id]}. {self.results['tables'][table_id]['title']}"


def list_studies(audits: Sequence[Row]) -> list[Study]:
    """Return the studies of `audits`, ordered by paper, with their tables numbered from 1."""
    studies, table_count = [], 0
    for model_type in TITLES:
        for index, audit in enumerate(audit for audit in audits if model_type in audit):
            table_ids = audit[model_type]["tables"]
            numbers = {name: number for number, name in enumerate(table_ids, table_count + 1)}
            anchor = f"{model_type}{index + 1}" if index else model_type
            studies.append(Study(model_type, audit, anchor, numbers))
            table_count += len(numbers)
    return studies
