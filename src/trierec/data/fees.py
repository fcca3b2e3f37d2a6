"""Items that look like fees and book entries rather than products, and the rule that would drop them.

A product's title can hold any of the words, as in "carriage clock". So a title counts only if all of it names a fee.
"""

import re
import shlex
from collections.abc import Mapping
from typing import Any

import pandas as pd

from trierec.data.cells import LIST_TYPES, is_text, to_json
from trierec.data.columns import key, printable
from trierec.data.logs import Log

_CERTAIN = (
    "postage|shipping|freight|delivery|fee|surcharge|discount|adjustment|refund|rounding|gratuity|vat|p p|s h|"
    "bad debt|write off|versand|versandkosten|porto|rabatt|livraison|frais de port|env[ií]o|spedizione|verzendkosten"
)
"""What names a fee even as an ID, whatever the title says."""

_LIKELY = (
    "carriage|handling|charge|commission|manual|adjust|tax|taxes|duty|duties|tip|coupon|rebate|deposit|insurance|"
    "gift ?wrap|gift ?wrapping|sample|donation|misc|miscellaneous|custom amount|store credit|credit note|"
    "(?:order|package) protection|damages|damaged|unsaleable|thrown? away"
)
_QUALIFIERS = (
    "and|for|of|on|to|per|standard|express|expedited|economy|priority|premium|free|flat|rate|next|same|day|overnight|"
    "saturday|first|second|st|nd|class|tracked|signed|ground|air|local|home|domestic|international|overseas|worldwide|"
    "uk|us|eu|europe|extra|additional|upgrade|cost|costs|price|amount|service|processing|packing|packaging|admin|"
    "payment|transaction|bank|card|credit|cash|cod|order|sales|customs|import|fuel|return|returns|stock|inventory|"
    "entry|line|code|staff|loyalty|promo|protection|courier|royal|mail|dhl|ups|usps|fedex|dpd|amazon|ebay|etsy|paypal|"
    "stripe|dotcom|online|web|destroyed|rusty|can t sell|kosten|gbp|usd|eur"
)
_FEE = f"(?:{_CERTAIN}|{_LIKELY})s?"
_AROUND = f"(?:{_FEE}|{_QUALIFIERS})"
_NAMES_A_FEE = re.compile(
    rf"(?:{_AROUND} )*{_FEE}(?: {_AROUND})*|(?!(?:the|a|la|die) )(?:\w+ ){{1,2}}(?:fee|surcharge)s?"
)
_FEE_ID = re.compile(rf"(?:(?:{_QUALIFIERS}) ?)?(?:(?:{_CERTAIN})s?|charges)(?: ?{_AROUND})?")
_SHORT_IDS = ("post", "ship", "disc", "adj")
_LONGEST, _SHOWN = 60, 6


def find_fees(items: pd.DataFrame, title_column: str | None) -> dict[Any, str]:
    """Return the items that look like fees: for each ID its title, which is empty if it has none."""
    ids = items["item_id"]
    has_titles = title_column is not None and is_text(items[title_column])
    titles = items[title_column].fillna("") if has_titles else pd.Series("", items.index, "str")
    # One quick pass over a large catalogue leaves few items to look at closely.
    hint = f"(?i){_CERTAIN}|{_LIKELY}|{'|'.join(_SHORT_IDS)}".replace(" ?", ".?").replace(" ", "[^a-z]+")
    likely = (titles.str.len() <= _LONGEST) & titles.str.contains(hint)
    if is_text(ids):
        likely |= (ids.str.len() <= _LONGEST) & ids.str.contains(hint)
    pairs = zip(ids[likely].tolist(), titles[likely].tolist(), strict=True)
    return {id: title for id, title in pairs if _is_fee(str(id), title)}


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+", text.casefold()))


def _is_fee(id: str, title: str) -> bool:
    code, words = _words(id[:_LONGEST]), _words(title[: 2 * _LONGEST])
    if not re.search(r"\d", id) and (_FEE_ID.fullmatch(code) or (not words and code in _SHORT_IDS)):
        return True
    if not words:
        return bool(_FEE_ID.fullmatch(code) or (not re.search(r"\d", id) and _NAMES_A_FEE.fullmatch(code)))
    # A year in brackets belongs to a film or a book. A word that is the item's whole ID says nothing about it.
    without_id = " ".join(word for word in words.split() if word != id.casefold())
    return not re.search(r"\(\d{4}\)", title) and any(map(_NAMES_A_FEE.fullmatch, (words, without_id)))


def fee_notes(log: Log, title_column: str | None, rules: Mapping[str, Any]) -> list[str]:
    """Return a note on the items that look like fees, if there are any, with `rules` extended to drop them."""
    if not (fees := find_fees(log.items, title_column)):
        return []
    counts = log.events["item_id"][log.events["item_id"].isin(list(fees))].value_counts()
    busiest = sorted(fees, key=lambda id: -counts.get(id, 0))
    shown = ", ".join(printable(f"{id} ({fees[id][:_LONGEST]})" if fees[id] else id) for id in busiest[:_SHOWN])
    assignment = shlex.quote(f"data.item_rules={to_json(_without(rules, sorted(fees), log))}")
    subject = "1 item looks like a fee" if len(fees) == 1 else f"{len(fees):,} items look like fees"
    return [
        f"{subject} rather than merchandise, with {counts.sum():,} events: {shown}{', ...' * (len(fees) > _SHOWN)}; "
        f"--set {assignment} drops {'it' if len(fees) == 1 else 'them'}."
    ]


def _without(rules: Mapping[str, Any], ids: list, log: Log) -> dict[str, Any]:
    """Return item rules that also refuse some IDs. A rule on the ID is extended, under whichever name it has."""
    own = {key(log.columns.get(role, "item_id")) for role in ("item_id", "catalogue ID")} | {key("item_id")}
    name = next(
        (each for each in rules if each == "item_id" or (key(each) in own and each not in log.items)), "item_id"
    )
    condition = rules.get(name, {})
    if not isinstance(condition, Mapping):
        condition = {"in" if isinstance(condition, LIST_TYPES) else "eq": condition}
    return {**rules, name: {**condition, "not_in": [*condition.get("not_in", []), *ids]}}
