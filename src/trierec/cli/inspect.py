"""`trierec inspect`."""

import json
from typing import TYPE_CHECKING, Any

from trierec.cli.options import Assignments, Config, ContextColumns, Events, Items, Users, gather_settings
from trierec.cli.output import print_table

if TYPE_CHECKING:
    import pandas as pd

    from trierec.config.data import DataSettings
    from trierec.data.logs import Log

_SHOWN_ROWS, _SHOWN_CHARACTERS = 3, 60
_KINDS = {"b": "true or false", "i": "numbers", "u": "numbers", "f": "numbers", "M": "times"}


def inspect(
    log: Events,
    items: Items = None,
    users: Users = None,
    context: ContextColumns = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Show how a log and a catalogue are understood, and which rows are dropped. Nothing is trained."""
    from trierec.config.presets import override, resolve
    from trierec.data.columns import printable
    from trierec.semantic_ids.content import read_content
    from trierec.training.inputs import read_first_log

    settings = resolve("default", None, gather_settings(config, assignments, {"data.context_columns": context or None}))
    read = read_first_log(log, items, settings, users)
    content, _ = read_content(read.items, settings, None, None)
    chosen = read.mapping | read.chosen | content.chosen(read.items, settings.text)
    sections = {
        "Settings as understood, in TOML for --config": [f"{key} = {_toml(value)}" for key, value in chosen.items()],
        "Rows": _rows(read),
        "Types of event": _types(read, override(settings, read.chosen).data),
        "Catalogue": [
            f"{len(read.items):,} items",
            *_dropped(read.catalogue_dropped),
            *_fields(read.items, content.columns),
        ],
        "Context": _context(log, read, override(settings, read.mapping | read.chosen).data),
        "Notes": read.notes,
    }
    for title, lines in sections.items():
        if lines:
            print(title, *(f"  {printable(line)}" for line in lines), "", sep="\n")
    first = read.events.head(_SHOWN_ROWS)
    print("First events")
    print_table(first.assign(timestamp=first["timestamp"].map(_moment)))


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def _dropped(counts: dict[str, int]) -> list[str]:
    from trierec.data.reasons import explain

    return [f"{count:,} dropped: {reason}. {explain(reason)}" for reason, count in counts.items()]


def _rows(log: "Log") -> list[str]:
    events = log.events
    return [
        f"{log.rows:,} read",
        *_dropped(log.dropped),
        f"{len(events):,} events of {events['user_id'].nunique():,} users and {events['item_id'].nunique():,} items",
        f"from {_moment(events['timestamp'].min())} to {_moment(events['timestamp'].max())}",
    ]


def _types(log: "Log", settings: "DataSettings") -> list[str]:
    from trierec.data.event_types import find_types, is_unknown, role_of

    if "event" not in log.events:
        return ["The log has none, so every event is a purchase."]
    trained = settings.model_copy(update={"event_types": find_types(log.events, settings)})
    lines = []
    for cell, count in log.events["event"].value_counts(dropna=False).items():
        name = cell if isinstance(cell, str) else None
        why = ", as an unknown name is unless data.event_roles says otherwise" if is_unknown(name, settings) else ""
        lines.append(f"{name or '(no type)'}: {count:,} events, {role_of(name, trained)}{why}")
    return lines


def _context(source: str, log: "Log", settings: "DataSettings") -> list[str]:
    import shlex

    from trierec.data.columns import key
    from trierec.data.giveaways import Candidates
    from trierec.data.rows import Rows

    useful, refused = Candidates(Rows(source, settings, "first"), log.items).survey()
    taken = set(map(key, settings.context_columns))
    flags = " ".join(f"--context {shlex.quote(name)}" for name in useful if key(name) not in taken)
    return [
        *([f"Read: {', '.join(settings.context_columns)}"] if taken else []),
        *([f"Worth trying, if a request knows them: {flags}"] if flags else []),
        *(f"Not {name}: {reason}." for name, reason in refused.items() if key(name) not in taken),
    ]


def _fields(items: "pd.DataFrame", encoded: list[str]) -> list[str]:
    from trierec.data.cells import has_lists

    lines = []
    for name in items.columns.drop("item_id"):
        filled = items[name].dropna()
        kind = "lists" if has_lists(filled) else _KINDS.get(filled.dtype.kind, "text")
        use = ", read by the text encoder" if name in encoded else ""
        example = f", such as {str(filled.iloc[0])[:_SHOWN_CHARACTERS]}" if len(filled) else ""
        lines.append(f"{name} ({kind}{use}): {len(filled):,} filled{example}")
    return lines


def _moment(seconds: float) -> str:
    """Spell a time in UTC. A number too small for a date since 1973 only puts the events in order."""
    import numpy as np

    return f"{np.datetime64(int(seconds), 's')}Z" if seconds >= 1e8 else f"{seconds:.15g}"
