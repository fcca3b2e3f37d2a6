"""What a server does around each list: the experiment's arm, the fading, the ID, and the note of what was shown."""

import logging
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trierec.data.admission import Admitted, admit
from trierec.data.event_types import role_of
from trierec.errors import ReadOnlyError, TrieRecError
from trierec.loop.attribution import DAY
from trierec.loop.experiment import Arm, Experiment
from trierec.loop.fading import Fading
from trierec.queries.options import read_page
from trierec.queries.recommend import Recommend
from trierec.queries.request import ListRequest, Request
from trierec.record.people import People
from trierec.record.shown import Answer, Impression, Shown
from trierec.serving.feed import Receipt
from trierec.serving.live import POLL_SECONDS, LiveModel
from trierec.serving.responder import Reply, Responder
from trierec.storage import folder as folders
from trierec.storage.facts import people_of

logger = logging.getLogger(__name__)

KEPT_DAYS = 60
MOST_WAITING, MOST_ITEMS = 100_000, 100
"""The rows that wait while the folder cannot be written, and the items that are kept of one list."""

NOTE_SECONDS, TIDY_SECONDS = 60, 3600

Outcome = Reply | TrieRecError

_EXTERNAL = {"fallback": False, "external": True, "note": "In this user's arm, the shop's old system fills the shelf."}


class Arms:
    """The running experiment, which follows its file, and the earlier versions that it needs.

    Attributes:
        current: The experiment, if one is running, and its versions by number.
        error: Why the file is refused, or None.

    Raises:
        TrieRecError: The file is faulty, and no experiment was running a moment ago that could go on.
    """

    def __init__(self, live: LiveModel, path: Path | None) -> None:
        self._live, self._path, self._noted = live, path, 0.0
        self._refused: object = None
        self.current: tuple[Experiment | None, dict[int, LiveModel]] = None, {}
        self.error: str | None = None
        self.follow()
        if self.error is not None:
            definition, last_run = next(iter(self._shown.experiments().values()), ("", 0))
            if last_run < time.time() - 5 * NOTE_SECONDS:
                raise TrieRecError(self.error)
            self._start(Experiment.model_validate_json(definition))

    def follow(self) -> None:
        """Take up the file if it has changed, and keep the versions up with the folder."""
        if self._path is None:
            return
        try:
            if (wanted := Experiment.read(self._path)) != self._refused:
                self._refused = wanted
                self._start(wanted)
                self._refused = self.error = None
            elif time.time() > self._noted + NOTE_SECONDS:
                self._refused = None
        except TrieRecError as error:
            if str(error) != self.error and self.current[0] is not None:
                logger.warning("%s The running experiment goes on.", error)
            self.error = str(error)
        running, versions = self.current
        if running is not None and time.time() > self._noted + NOTE_SECONDS:
            self._note(running)
        for each in versions.values():
            each.refresh()

    def _start(self, wanted: Experiment) -> None:
        (running, loaded), definition = self.current, wanted.model_dump_json()
        if not wanted.running:
            self.current = None, {}
        if not wanted.running or (running is not None and running.model_dump_json() == definition):
            return
        try:
            if not self._live.current.feed.durable:
                raise TrieRecError("A model without histories keeps nothing of what its users are shown.")
            if self._shown.experiments().get(wanted.name, (definition,))[0] != definition:
                raise TrieRecError(f"{wanted.name!r} has already run with other arms or aims. Give this a new name.")
            numbers = {arm.version for arm in wanted.arms.values() if arm.version is not None}
            versions = {number: loaded.get(number) or self._live.at_version(number) for number in numbers}
            for arm in wanted.arms.values():
                model = self._live if arm.version is None else versions[arm.version]
                read_page(model.current.responder.predictor, arm.applied(Recommend()))
            self._note(wanted)
        except TrieRecError as error:
            raise TrieRecError(f"The experiment in {self._path} is refused. {error}") from None
        self.current = wanted, versions

    def _note(self, experiment: Experiment) -> None:
        self._noted = time.time()
        self._shown.note(experiment.name, experiment.model_dump_json())

    @property
    def _shown(self) -> Shown:
        return Shown(self._live.current.feed.journal.folder)


class Tracker:
    """Answers requests, and has a thread write down what was shown.

    Args:
        days: For how long that is kept. With 0 it is not written.
    """

    def __init__(self, live: LiveModel, experiment: Path | None, days: float) -> None:
        if experiment is not None and not days:
            raise TrieRecError("An experiment needs to know what was shown. Leave out --keep-shown 0.")
        self.live, self._days, self.arms = live, days, Arms(live, experiment)
        self._waiting: deque[Answer | Impression] = deque(maxlen=MOST_WAITING)
        self._fading, self._shown = Fading(), Shown(live.current.feed.journal.folder)
        self._lock, self._tidied, self._problem = threading.Lock(), 0.0, ""
        self._erasures: tuple[object, People] = None, People()

    @property
    def is_recording(self) -> bool:
        """Whether what is shown is kept."""
        return bool(self._days) and self.live.current.feed.durable

    def respond(self, requests: Sequence[Any]) -> list[Outcome]:
        """Return each request's reply, or the mistake in it. A request for a list of items has a `shelf`."""
        main, (experiment, versions), now = self.live.current, self.arms.current, time.time()
        person, arms = main.responder.model.histories.person, dict[int, tuple[str, str, Arm]]()
        users = [None if getattr(each, "user", None) is None else person(each.user) for each in requests]
        groups, outcomes = defaultdict[Responder, dict[int, Request]](dict), dict[int, Outcome]()
        for number, (request, user) in enumerate(zip(requests, users, strict=True)):
            loaded = main
            if experiment is not None and user is not None and experiment.covers(request, request.shelf):
                arms[number] = experiment.name, (name := experiment.arm_of(user)), (arm := experiment.arms[name])
                loaded = main if arm.version is None else versions[arm.version].abreast_of(main)
                request = arm.applied(request)
            groups[loaded.responder][number] = request
        for responder, own in groups.items():
            outcomes.update(zip(own, self._answer(responder, [*own.values()], [users[n] for n in own]), strict=True))
        for number, request in enumerate(requests):
            place = arms[number][:2] if number in arms else ("", "")
            if number in arms:
                outcomes[number] = self._finished(arms[number][2], request, outcomes[number])
            if isinstance(reply := outcomes[number], dict) and isinstance(request, ListRequest):
                # IDs that grow with time keep the file's writes at its end.
                reply["request_id"] = id = f"{int(now):08x}{os.urandom(8).hex()}"
                reply |= {"experiment": place[0], "arm": place[1]} if number in arms else {}
                if self.is_recording:
                    items = None if "external" in reply else [str(e["item_id"]) for e in reply["items"][:MOST_ITEMS]]
                    self._waiting.append(Answer(id, now, users[number], requests[number].shelf, *place, items))
        return [outcomes[number] for number in range(len(requests))]

    def take(self, requests: Sequence[Sequence[dict[str, Any]]]) -> list[Receipt | TrieRecError]:
        """Take in the events of some requests. Impressions that name a list are kept with it, and expire with it."""
        model, parts = self.live.current.responder.model, list[tuple[list, Admitted | TrieRecError | None]]()

        def is_impression(event: dict[str, Any]) -> bool:
            return "request_id" in event and role_of(event.get("event"), model.settings.data) == "shown"

        for events in requests:
            seen = [each for each in events if is_impression(each)]
            try:
                admitted = admit(seen, model.settings.data, time.time()) if seen else None
                parts.append(([each for each in events if not is_impression(each)], admitted))
            except TrieRecError as error:
                parts.append(([], TrieRecError(f"Among the impressions, {error}")))
        receipts = self.live.take([events for events, _ in parts])
        for number, (receipt, (_, own)) in enumerate(zip(receipts, parts, strict=True)):
            if isinstance(own, TrieRecError):
                receipts[number] = own
            elif own is not None and isinstance(receipt, dict):
                columns = (own.events[name].to_pylist() for name in ("request_id", "timestamp", "user_id", "item_id"))
                rows = zip(*columns, strict=True) if self.is_recording else ()
                kept = [Impression(id, at, model.histories.person(user), item) for id, at, user, item in rows]
                self._waiting.extend(kept)
                receipt["events"] += len(kept)
                receipt["skipped"] += len(own.events) - len(kept) + sum(own.dropped.values())
                receipt["durable"] = False
        return receipts

    def flush(self) -> None:
        """Write what is waiting, read what others have written, and once an hour delete what has expired."""
        with self._lock:
            if (folder := self.live.current.feed.journal.folder) != self._shown.folder:
                self._move(Shown(folder))
            if rows := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                try:
                    answers = [each for each in rows if isinstance(each, Answer)]
                    self._shown.add(answers, [each for each in rows if isinstance(each, Impression)], self._erased)
                except (TrieRecError, OSError) as error:
                    self._waiting.extendleft(() if isinstance(error, ReadOnlyError) else reversed(rows))
                    raise
            fading = self._fading
            if time.time() > self._tidied + TIDY_SECONDS:
                self._tidied, fading = time.time(), Fading()
                with suppress(ReadOnlyError):
                    self._shown.expire(self._tidied - (self._days or KEPT_DAYS) * DAY)
            fading.follow(self._shown, self.live.current.responder.model)
            self._fading = fading

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Flush, and follow the experiment's file, for the length of a block."""
        stop = threading.Event()

        def repeat(work: Callable[[], None]) -> None:
            while not stop.wait(POLL_SECONDS):
                self._attempt(work)

        self._attempt(self.flush)
        threads = [threading.Thread(target=repeat, args=(work,)) for work in (self.flush, self.arms.follow)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()
            self._attempt(self.flush)

    def _answer(self, responder: Responder, requests: Sequence[Any], users: Sequence[str | None]) -> list[Outcome]:
        now, model = time.time(), responder.model
        faded = [
            self._fading.factors(model, user, now) if user is not None and request.mixes else {}
            for request, user in zip(requests, users, strict=True)
        ]
        return responder.respond(requests, faded)

    def _finished(self, arm: Arm, request: ListRequest, outcome: Outcome) -> Outcome:
        """Return an arm's answer as its caller may have it."""
        if isinstance(outcome, TrieRecError):
            # The fault is the caller's own unless the plain request works, and the arm's may name a private column.
            if isinstance(plain := self.live.current.responder.respond([request])[0], dict):
                self._warn(f"An arm of the experiment fails, so its users get the plain list. {outcome}")
            return plain
        if arm.external:
            return {"items": [], "unknown_items": outcome["unknown_items"]} | _EXTERNAL
        if request.public_columns is not None and {"value", "boost"} & arm.options.keys():
            # A score would tell a margin that is not public.
            return outcome | {"items": [each | {"score": None} for each in outcome["items"]]}
        return outcome

    def _erased(self) -> People | None:
        config = folders.read_config(self._shown.folder)
        if (digest := config.get("record", {}).get("erased")) != self._erasures[0]:
            self._erasures = digest, people_of(self._shown.folder, config)
        return self._erasures[1] if folders.has_histories(config) else None

    def _move(self, new: Shown) -> None:
        """Follow a link to another folder, which takes over what the last one has unless it has its own."""
        old, self._shown, self._tidied = self._shown, new, 0.0
        with folders.locked(new.folder):
            if self.is_recording and not new.engine.exists():
                old.copy_to(new.folder)
                new.erase(self._erased())

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:  # Lists are answered whatever becomes of their notes.
            self._warn(f"What is shown cannot be kept for now. {error}")

    def _warn(self, problem: str) -> None:
        if problem != self._problem:
            logger.warning("%s", problem)
        self._problem = problem
