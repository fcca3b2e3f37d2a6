"""The users who are most like a history vote for their other items.

A user is the more alike, the more of the history's items they had, the rarer those are and the newer in the history.
Their likeness is taken in three ways: by the history's very last items, by all of them, and by those that both had at
about the same time.
"""

import math

import numpy as np

from trierec.evidence.voters import LENGTH, START, Runs
from trierec.jit import exact_kernel, inner_loop
from trierec.kernels.layers import log1p
from trierec.kernels.shortlists import cell_of, no_cells, place_of

SOURCES, USERS_EACH, ITEMS_EACH, NEIGHBOURS = 80, 100, 64, 50
"""The history's newest distinct items, the newest users of each, the newest items of a user, and the users who vote by
each of the first two kinds of likeness."""

LAST, ALL, TOGETHER, WEIGHT = range(4)
HOUR, DAY = 3600.0, 86_400.0

VOTES = [
    *("by the last items", "just after those", "just before those", "by all items", "their newest"),
    *("within hours", "within days", "by the most alike", "within weeks, by companions", "voters"),
]
SPANS = np.array([HOUR, 8 * HOUR, 1.5 * DAY, 7 * DAY])
"""An item's users are also counted over so many seconds before the request."""

NAMES = [*VOTES, "users", *(f"users within {each / HOUR:g} hours" for each in SPANS)]
NAMES += ["likeness by the last items", "likeness by all", "earliness", "usual users", "items this week"]
KINDS = len(VOTES)

PROPOSING = (1, 3, 6, 8)
"""The kinds of vote that put items forward."""


@exact_kernel
def count_votes(
    of_users: Runs, of_items: Runs, history: np.ndarray, times: np.ndarray, now: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the items with votes, a table of `cell_of` for them, `[items, VOTES]`, and the features of the request."""
    most = min(2 * NEIGHBOURS * ITEMS_EACH, len(of_items.spans)) + SOURCES
    cells, items, votes = no_cells(most), np.empty(most, np.int64), np.empty((most, KINDS), np.float32)
    shares, request = np.empty((SOURCES, 3), np.float32), np.zeros(5, np.float32)
    most = min(len(history), SOURCES) * USERS_EACH
    places, voters, likeness = no_cells(most), np.empty(most, np.int64), np.empty((most, 4), np.float32)
    count, found = _liken(of_items, history, times, now, cells, items, shares, places, voters, likeness, request)
    best, own = np.empty(2 * NEIGHBOURS, np.int64), np.empty(ITEMS_EACH, np.int64)
    best = best[: _neighbours(of_users, voters[:found], likeness, best)]
    count = _vote(of_users, best, voters, likeness, shares[:count], now, cells, items, own, votes, request)
    return items[:count], cells, votes[:count], request


@inner_loop
def _liken(
    of_items: Runs,
    history: np.ndarray,
    times: np.ndarray,
    now: float,
    cells: np.ndarray,
    items: np.ndarray,
    shares: np.ndarray,
    places: np.ndarray,
    voters: np.ndarray,
    likeness: np.ndarray,
    request: np.ndarray,
) -> tuple[int, int]:
    """List the history's `items` with their `shares`, and their `voters` with their `likeness`. Return both counts."""
    count = found = 0
    for event in range(len(history) - 1, -1, -1):
        item = history[event]
        cell = cell_of(cells, items, item)
        if count == SOURCES:
            break
        if cells[cell] >= 0:
            continue
        start = users = 0
        if item < len(of_items.spans):
            start, users = of_items.spans[item, START], of_items.spans[item, LENGTH]
        rarity, cells[cell], items[count] = (users + 2) ** -0.35, count, item
        last, every = np.float32(rarity * max(0.55**count, 1e-6)), np.float32(rarity / (1 + count / 8))
        shares[count, LAST], shares[count, ALL], count = last, every, count + 1
        request[2] += math.log1p(place_of(of_items.times[start : start + users], times[event]))
        request[3] += math.log1p(users)
        request[4] += times[event] > now - 7 * DAY
        for place in range(start + max(users - USERS_EACH, 0), start + users):
            user = np.int64(of_items.numbers[place])
            cell = cell_of(places, voters, user)
            if places[cell] < 0:
                places[cell], voters[found] = found, user
                likeness[found, LAST] = likeness[found, ALL] = likeness[found, TOGETHER] = 0
                found += 1
            row, apart = places[cell], np.float32(abs(of_items.times[place] - times[event]) / (2 * DAY))
            likeness[row, LAST] += last
            likeness[row, ALL] += every
            likeness[row, TOGETHER] += every / (np.float32(1) + apart)
    request[2], request[3], request[4] = request[2] / max(count, 1), request[3] / max(count, 1), math.log1p(request[4])
    return count, found


@inner_loop
def _neighbours(of_users: Runs, voters: np.ndarray, likeness: np.ndarray, best: np.ndarray) -> int:
    """List the `best` users, and return how many there are. Among equals, those who were active last come first."""
    for number, user in enumerate(voters):
        length = of_users.spans[user, LENGTH] if user < len(of_users.spans) else 0
        likeness[number, WEIGHT] = (length > 1) / math.sqrt(math.sqrt(np.float32(length + 8)))
    first = 0
    for way in range(2):
        count, least = 0, 0.0
        for number in range(len(voters) - 1, -1, -1):
            value = likeness[number, way] * likeness[number, WEIGHT]
            if value > least:
                place, count = first + min(count, NEIGHBOURS - 1), min(count + 1, NEIGHBOURS)
                while place > first and likeness[best[place - 1], way] * likeness[best[place - 1], WEIGHT] < value:
                    best[place], place = best[place - 1], place - 1
                best[place] = number
                if count == NEIGHBOURS:
                    least = likeness[best[first + count - 1], way] * likeness[best[first + count - 1], WEIGHT]
        for place in range(first, first + count):
            likeness[best[place], WEIGHT] = 0
        first += count
    return first


@inner_loop
def _vote(
    of_users: Runs,
    best: np.ndarray,
    voters: np.ndarray,
    likeness: np.ndarray,
    shares: np.ndarray,
    now: float,
    cells: np.ndarray,
    items: np.ndarray,
    own: np.ndarray,
    votes: np.ndarray,
    request: np.ndarray,
) -> int:
    """Add up the votes, given the history's own `items` and their `shares`, and return how many items there are.

    What made a user alike is left out of their vote for that very item, so a vote does not say "seen already". A user
    who has nothing else, such as the asking one, does not vote.
    """
    sources, count, one = len(shares), len(shares), np.float32(1)
    for row in range(count):
        for kind in range(KINDS):
            votes[row, kind] = 0
    for number in best:
        length = of_users.spans[voters[number], LENGTH]
        size, end = min(length, ITEMS_EACH), of_users.spans[voters[number], START] + length
        anchor, has_news = 0, False
        for age in range(size):
            item = np.int64(of_users.numbers[end - 1 - age])
            cell = cell_of(cells, items, item)
            if cells[cell] < 0:
                for kind in range(KINDS):
                    votes[count, kind] = 0
                cells[cell], items[count], count = count, item, count + 1
            own[age], has_news = cells[cell], has_news or cells[cell] >= sources
            anchor = age if own[age] < own[anchor] else anchor
        scale = np.float32(10 / math.sqrt(length + 8.0))
        for age in range(size if has_news else 0):
            row, last, every = own[age], likeness[number, LAST], likeness[number, ALL]
            if row < sources:
                last, every = max(last - shares[row, LAST], np.float32(0)), max(every - shares[row, ALL], np.float32(0))
            together, hours = min(likeness[number, TOGETHER], every), abs(now - of_users.times[end - 1 - age]) / HOUR
            last, every, apart = scale * last, scale * every, np.float32(hours)
            request[LAST], request[ALL] = max(request[LAST], last), max(request[ALL], every)
            votes[row, 0] += last
            if own[anchor] < sources and age != anchor:
                votes[row, 1 if age < anchor else 2] += last / np.float32(abs(age - anchor))
            votes[row, 3] += every
            votes[row, 4] += every / np.float32(1 + age)
            votes[row, 5] += every / (one + apart)
            votes[row, 6] += every / (one + apart * np.float32(1 / 48))
            votes[row, 7] += every * every * every
            votes[row, 8] += scale * together / (one + apart * np.float32(1 / 336))
            votes[row, 9] += np.float32(0.1) * (every > 1e-6)
    request[LAST], request[ALL] = math.log1p(10 * request[LAST]), math.log1p(10 * request[ALL])
    return count


@inner_loop
def fill_votes(
    out: np.ndarray,
    of_items: Runs,
    items: np.ndarray,
    voted: np.ndarray,
    cells: np.ndarray,
    votes: np.ndarray,
    request: np.ndarray,
    now: float,
    at: float,
) -> None:
    """Set the columns of `NAMES`, given what `count_votes` returned. No user counts who came after the request."""
    for row, item in enumerate(items):
        place = cells[cell_of(cells, voted, item)]
        if place >= 0:
            for kind in range(KINDS):
                out[row, kind] = log1p(np.float32(10) * votes[place, kind])
        if item < len(of_items.spans):
            times = of_items.times[of_items.spans[item, START] :][: of_items.spans[item, LENGTH]]
            out[row, KINDS], until = log1p(np.float32(len(times))), place_of(times, (at if at > now else now) + 1)
            for span, seconds in enumerate(SPANS):
                out[row, KINDS + 1 + span] = log1p(np.float32(until - place_of(times[:until], now - seconds)))
        for column, value in enumerate(request):
            out[row, KINDS + 1 + len(SPANS) + column] = value
