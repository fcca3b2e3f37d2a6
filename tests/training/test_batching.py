from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trierec.data.sequences import Sequences
from trierec.training.batching import Batcher, pack

lengths = st.lists(st.integers(0, 30), min_size=1, max_size=40).filter(lambda each: max(each) >= 2)


def numbered(lengths):
    """Sequences in which an item's number is that of its event."""
    return Sequences.of(np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]))


def examples(batcher, epoch=0):
    """Every target of an epoch, with the items that it may be predicted from."""
    found = []
    for step in range(epoch * batcher.steps_per_epoch, (epoch + 1) * batcher.steps_per_epoch):
        batch = batcher.batch(step)
        assert (batch.targets >= 0).any()
        visible, items, targets = batch.visible().numpy(), batch.items.numpy(), batch.targets.numpy()
        for row, slot in np.argwhere(targets >= 0):
            found.append((tuple(items[row, visible[row, slot]].tolist()), int(targets[row, slot])))
    return found


@given(st.lists(st.integers(1, 12), min_size=1, max_size=60))
def test_packed_windows_fit_and_leave_gaps_only_on_the_left(windows):
    rows, starts = pack(np.array(windows), 12)
    used = np.zeros((rows.max() + 1, 12), dtype=int)
    for row, start, length in zip(rows, starts, windows, strict=True):
        assert 0 <= start <= 12 - length
        used[row, start : start + length] += 1
    assert used.max() == 1 and (np.diff(used) >= 0).all()
    assert (used.sum(1) <= 6).sum() <= 1


def test_short_histories_fill_their_rows():
    windows = np.minimum(1 + np.random.default_rng(0).geometric(0.2, 2000), 20)
    assert windows.sum() / (20 * (pack(windows, 20)[0].max() + 1)) > 0.97


@given(lengths, st.integers(1, 12), st.integers(1, 100), st.booleans(), st.integers(0, 2))
def test_an_epoch_has_each_event_once_after_a_run_of_its_own_past(lengths, slots, targets, packed, epoch):
    sequences = numbered(lengths)
    found = examples(Batcher(sequences, slots, targets, packed), epoch)
    assert sorted(target for _, target in found) == sorted(set(sequences.items) - set(sequences.offsets))
    for history, target in found:
        user = sequences.rows[target]
        past = tuple(range(sequences.offsets[user], target))
        assert history == past[-len(history) :]
        if not packed or lengths[user] - 1 <= slots:
            assert history == past[-slots:]


def test_a_batch_depends_on_the_seed_and_the_step_alone():
    sequences = numbered([5, 9, 30, 2] * 10)
    walked, jumped, other = (Batcher(sequences, 8, 64, seed=seed) for seed in (0, 0, 1))
    first, second = examples(walked, 0), examples(walked, 1)
    assert examples(jumped, 1) == second != examples(other, 1)
    assert set(first) != set(second), "long histories get new window boundaries"


@given(st.integers(1, 20))
def test_processes_share_out_a_step_so_that_every_target_weighs_the_same(ranks):
    batch, weights = Batcher(numbered([5, 9, 30, 2] * 10), 8, 64).batch(0), Counter()
    for own, weight in (batch.share(rank, ranks) for rank in range(ranks)):
        targets = own.targets[own.targets >= 0].tolist()
        weights.update(dict.fromkeys(targets, weight / ranks / len(targets)))
    targets = batch.targets[batch.targets >= 0].tolist()
    assert weights == pytest.approx(dict.fromkeys(targets, 1 / len(targets)))


def test_with_baskets_a_target_is_any_item_of_the_next_basket():
    sequences = replace(numbered([6, 2]), times=np.array([0, 0, 1, 1, 1, 2, 2, 2.0]))
    batcher = Batcher(sequences, 8, 64, baskets=True)
    pairs = {(history[-1], target) for epoch in range(30) for history, target in examples(batcher, epoch)}
    assert pairs == {(last, target) for last in (0, 1) for target in (2, 3, 4)} | {(2, 5), (3, 5), (4, 5)}
