import pytest

PLOT_FUNCTIONS = (
    "stages.testing.plot_average_recall",
    "stages.testing.plot_recall_vs_tiou",
    "stages.training.plot_anchors",
    "common.runs.training_stage.plot_history",
)


@pytest.fixture(autouse=True)
def skip_plots(monkeypatch):
    """Plots take most of a tiny run's time, and other tests cover them."""
    for name in PLOT_FUNCTIONS:
        monkeypatch.setattr(f"lasagne_daps.{name}", lambda *arguments: None)
