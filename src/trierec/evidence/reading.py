"""One pass in compiled code over all that the counts hold about a request: its candidates, and their features."""

import math
from typing import NamedTuple

import numpy as np

from trierec.data.splits import REAL_TIMES_FROM
from trierec.evidence import features as own
from trierec.evidence.context import LEADERS, Leaders, fill_context, row_of
from trierec.evidence.pairs import Pairs, pair_scores
from trierec.evidence.tally import Tally
from trierec.evidence.trends import Trends, leading, present
from trierec.evidence.voters import Runs
from trierec.evidence.votes import PROPOSING, count_votes, fill_votes
from trierec.jit import inner_kernel, kernel
from trierec.kernels.shortlists import cell_of, no_cells, place_of, sorted_distinct, top_unseen

GROUPS = ("request", "cooccurrence", "repeats", "trends", "votes", "context")
REQUEST, PAIRS, REPEATS, TRENDS, VOTES, CONTEXT = range(len(GROUPS))

LONG_AGO = 86_400.0
"""The trends are not read for a request that lies more than this many seconds before the log's present."""

IDLE = 600.0
"""The votes' clock stops this many seconds after the log's present."""


class Plan(NamedTuple):
    """What the settings say.

    Attributes:
        bounds: Where each of the `GROUPS` begins among the features, and where the last ends.
    """

    bounds: np.ndarray
    candidates: int
    trending: int
    history: int
    distinct: bool
    age_decay: float
    types: int
    real_times: bool


@kernel
def read_counts(
    plan: Plan,
    pairs: Pairs,
    trends: Trends,
    of_users: Runs,
    of_items: Runs,
    tally: Tally,
    leaders: Leaders,
    history: np.ndarray,
    times: np.ndarray,
    types: np.ndarray,
    at: float,
    context: np.ndarray,
    seen: np.ndarray,
    proposed: np.ndarray,
    proxies: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates, ascending, and their features. A `proposed` item gets those of its proxy."""
    has, count, catalogue = plan.bounds[1:] > plan.bounds[:-1], plan.candidates, len(pairs.events)
    recent, lists = _recent(history, plan.history, plan.distinct), [proposed, proxies]
    if has[PAIRS]:
        near, strengths = pair_scores(pairs, history[recent], plan.age_decay)
        lists.extend(top_unseen(near, strengths, 0.0, seen, count))
    trending = has[TRENDS] and not at < present(trends.clock) - LONG_AGO
    if trending:
        lists.append(leading(trends, seen, plan.trending))
    past, habits = own.habit_features(history[: len(history) * has[REPEATS]], times, types, at, plan.types)
    lists.append(top_unseen(past, habits[:, 0].copy(), -math.inf, seen[:0], 2 * count)[0])
    moments, now = _moments(times, at, present(trends.clock), plan.real_times)
    voted, cells, votes, request = count_votes(of_users, of_items, history[: len(history) * has[VOTES]], moments, now)
    for kind in PROPOSING:
        lists.append(top_unseen(voted, votes[:, kind].copy(), 0.0, seen, (3 * count + 3) // 4)[1])
    for token in context[: len(context) * has[CONTEXT]]:
        row = row_of(leaders, token)
        if token and leaders.tokens[row] == token:
            lists.append(leaders.items[row, :LEADERS].astype(np.int64))
    items = sorted_distinct(lists, catalogue)

    out, tick = np.zeros((len(items), plan.bounds[-1]), np.float32), trends.clock[0]
    own.fill_request(_columns(out, plan, REQUEST), pairs.events, items, history, times, types, at)
    if has[PAIRS]:
        read = (history[recent], times[recent], types[recent])
        own.fill_pairs(_columns(out, plan, PAIRS), pairs, items, read[0], read[1], read[2], plan.age_decay)
    if has[REPEATS]:
        own.fill_habits(_columns(out, plan, REPEATS), pairs, items, past, habits, len(history))
    if trending:
        own.fill_trends(_columns(out, plan, TRENDS), trends, items)
    if has[VOTES] and len(of_users.spans):
        fill_votes(_columns(out, plan, VOTES), of_items, items, voted, cells, votes, request, now, at)
    fill_context(_columns(out, plan, CONTEXT), tally, pairs.events, items, context, tick)
    for number, item in enumerate(proposed):
        if item != proxies[number]:
            row, lender = place_of(items, item), place_of(items, proxies[number])
            for column in range(out.shape[1]):
                out[row, column] = out[lender, column]
    return items, out


@inner_kernel
def _moments(times: np.ndarray, at: float, newest: float, real_times: bool) -> tuple[np.ndarray, float]:
    """Return the times of a history and of its request as the votes take them, given the log's `newest` time.

    A history without times has just happened, and for a log that has fallen silent the clock stops.
    """
    if not real_times:
        return np.full(len(times), -math.inf), math.inf
    if math.isnan(at) and (not len(times) or times[-1] < REAL_TIMES_FROM):
        return np.full(len(times), newest), newest
    return times, min(times[-1] if math.isnan(at) else at, newest + IDLE)


@inner_kernel
def _columns(out: np.ndarray, plan: Plan, group: int) -> np.ndarray:
    return out[:, plan.bounds[group] : plan.bounds[group + 1]]


@inner_kernel
def _recent(history: np.ndarray, most: int, distinct: bool) -> np.ndarray:
    """Return the places of the newest events or, with `distinct`, of the last event on each of the newest items."""
    places, items, cells, count = np.empty(most, np.int64), np.empty(most, np.int64), no_cells(most), 0
    for event in range(len(history) - 1, -1, -1):
        cell = cell_of(cells, items, history[event])
        if count < most and (cells[cell] < 0 or not distinct):
            cells[cell], items[count], places[most - 1 - count], count = count, history[event], event, count + 1
    return places[most - count :]
