"""Steps as epochs, learning rate decay, and the stopping rules."""

from collections import Counter
from dataclasses import asdict
from math import ceil

import pytest

from lasagne_daps.common.errors import InputError
from wsdec_theano.recipes import AUTO, RECIPES, Settings
from wsdec_theano.schedule import Schedule, find_plateau, get_epoch_cycle


def make_schedule(recipe, settings="", video_count=640):
    return Schedule(RECIPES[recipe].override(settings), video_count)


def count_steps(schedule):
    """Return the optimizer steps for each (phase, number of learning rate cuts)."""
    settings, steps = schedule.settings, Counter()
    pretraining, cycle = schedule.count_pretraining_epochs([]), get_epoch_cycle(settings)
    batch = {
        "pre": settings.pretrain_batch,
        "L_a": settings.anchor_batch,
        "L_c + L_s": settings.batch,
    }
    for epoch in range(pretraining + schedule.count_epochs(AUTO, [])):
        phase = "pre" if epoch < pretraining else cycle[(epoch - pretraining) % len(cycle)]
        steps[phase, round(schedule.get_decay(epoch, []), 9)] += ceil(
            schedule.video_count / batch[phase]
        )
    return steps


def test_released_on_the_authors_videos_is_their_schedule_in_epochs():
    authors = "pretrain_epochs=100 pretrain_cuts=20,50,70 epochs=25 rate_cuts=1,2,20"
    actual, expected = (make_schedule("released", changes, 10_009) for changes in ("", authors))
    assert (actual.count_pretraining_epochs([]), actual.count_epochs(AUTO, [])) == (100, 25)
    for epoch in range(125):
        assert actual.get_decay(epoch, []) == pytest.approx(expected.get_decay(epoch, [])), epoch


@pytest.mark.parametrize("video_count", [37, 600, 1028])
def test_released_takes_the_same_steps_at_each_rate_on_any_number_of_videos(video_count):
    actual, expected = (
        count_steps(make_schedule("released", "", n)) for n in (video_count, 10_009)
    )
    assert actual == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize(("video_count", "epochs"), [(12, 660), (1028, 24), (10_000, 24)])
def test_tuned_has_a_minimum_of_steps_and_of_epochs(video_count, epochs):
    schedule = make_schedule("tuned", video_count=video_count)
    assert schedule.count_epochs(AUTO, []) == epochs
    assert schedule.count_epochs(7, []) == 7
    assert [schedule.get_decay(int(f * epochs), []) for f in (0.6, 0.7)] == [1, 0.1]


def test_milestones_in_epochs_count_from_the_start_of_each_phase():
    schedule = make_schedule("released", "pretrain_epochs=4 pretrain_cuts=1,3 rate_cuts=2,3")
    decays = [schedule.get_decay(epoch, []) for epoch in range(9)]
    assert decays == pytest.approx([1, 0.1, 0.1, 0.01, 1, 1, 0.1, 0.01, 0.01])
    with pytest.raises(InputError, match="rate_cuts: use either -1 alone"):
        make_schedule("paper", "rate_cuts=-1,3")


@pytest.mark.parametrize(
    ("losses", "expected"),
    [([], 9), ([5, 4, 3, 2], 9), ([5, 3, 4], 9), ([5, 3, 4, 3.5], 4), ([5, 3, 4, 2, 4], 9)],
)
def test_a_patience_in_epochs_ends_pretraining_on_the_held_out_caption_loss(losses, expected):
    schedule = make_schedule("paper", "pretrain_epochs=9 patience=2")
    assert schedule.count_pretraining_epochs([{"held_out_L_c": x} for x in losses]) == expected


@pytest.mark.parametrize(
    ("losses", "expected"),
    [([], 3), ([5, 4], 4), ([5, 4.99, 4.98, 1], 3), ([-1, -2, -2.01, -1], 4), ([None] * 4, 6)],
)
def test_find_plateau(losses, expected):
    assert find_plateau(losses, window=2) == expected


@pytest.mark.parametrize(("tied_epochs", "expected"), [(0, 3), (7, 10), (99, 23)])
def test_pretraining_continues_while_the_anchors_tie(tied_epochs, expected):
    schedule, history = make_schedule("paper", "plateau_steps=40"), []
    while len(history) < schedule.count_pretraining_epochs(history):
        tied = float(len(history) < tied_epochs)
        history.append({"held_out_L_c": 1.0, "held_out_METEOR": 0.2, "held_out_all_tied": tied})
    assert len(history) == expected


def test_the_plateau_of_the_anchor_loss_cuts_the_rate_and_then_ends_training():
    schedule, history = make_schedule("paper", "pretrain_epochs=0 plateau_steps=80"), []
    losses, decays = iter([3, 2, 2.5, 2.1]), []
    while (epoch := len(history)) < schedule.count_epochs(AUTO, history):
        decays.append(schedule.get_decay(epoch, history))
        metric = schedule.is_monitored(epoch, history) and schedule.get_held_out_metric(
            epoch, history
        )
        history.append({metric: next(losses)} if metric else {})
    assert decays == [1] * 8 + [0.1] * 2


def test_settings_stored_before_the_step_schedule_keep_their_meaning():
    added = "feature_norm", "attention_scale", "truncate_sentences", "patience"
    stored = {k: v for k, v in asdict(Settings(epochs=12, rate_cuts=())).items() if k not in added}
    settings = Settings.from_stored(stored | {"pretrain_epochs": 50})
    assert (settings.feature_norm, settings.attention_scale) == (0, 1)
    assert settings.max_sentence_words == 20
    schedule = Schedule(settings, 600)
    assert schedule.count_pretraining_epochs([]) == 50
    assert not schedule.is_monitored(55, [])
