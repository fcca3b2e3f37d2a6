"""Items that surely are fees or book entries, and no products.

A product's title can hold any of the words, as in "carriage clock", so all of a title must name a fee. Even then,
"Damaged" or "Delivery" may be a novel. Such a title counts only under an ID that was typed in, such as `M` among SKUs.
"""

import re

import pandas as pd

from trierec.data.cells import is_text
from trierec.data.frames import TEXT

_SURE = (
    "postage|shipping|fee|surcharge|adjustment|gratuity|p p|s h|bad debt|versand|versandkosten|frais de port|"
    "gastos de env[ií]o|spese di spedizione|verzendkosten|custom amount|store credit|(?:order|package) protection"
)
_SURE_WITH_A_QUALIFIER = (
    "delivery|carriage|freight|handling|charge|discount|refund|rounding|tax|taxes|vat|gift ?wrapping"
)
_DOUBTFUL = (
    "commission|manual|adjust|duty|duties|tip|coupon|rebate|deposit|insurance|gift ?wrap|sample|donation|misc|"
    "miscellaneous|credit note|write off|damages|damaged|porto|rabatt|livraison|env[ií]o|spedizione"
)
_QUALIFIERS = (
    "and|for|of|on|to|per|standard|express|expedited|economy|priority|premium|free|flat|rate|next|same|day|overnight|"
    "saturday|first|second|st|nd|class|tracked|signed|ground|air|local|home|domestic|international|overseas|worldwide|"
    "uk|us|eu|europe|extra|additional|upgrade|cost|costs|price|amount|service|processing|packing|packaging|admin|"
    "payment|transaction|bank|card|credit|cash|cod|order|sales|customs|import|fuel|return|returns|stock|inventory|"
    "restocking|booking|cancellation|late|entry|line|code|staff|loyalty|promo|protection|courier|royal|mail|dhl|ups|"
    "usps|fedex|dpd|amazon|ebay|etsy|paypal|stripe|dotcom|online|web|kosten|gbp|usd|eur"
)
_ANY = f"(?:{_SURE}|{_SURE_WITH_A_QUALIFIER}|{_DOUBTFUL})s?"
_AROUND = f"(?:{_ANY}|{_QUALIFIERS})"
_MAY_BE_A_FEE = re.compile(rf"(?:{_AROUND} ?)*{_ANY}(?: ?{_AROUND})*")
_IS_A_FEE = re.compile(rf"(?:{_SURE})|(?:{_SURE_WITH_A_QUALIFIER})s? \w|\w (?:{_SURE_WITH_A_QUALIFIER})")
_SHORT_IDS = ("post", "ship", "disc", "adj")
_LONGEST = 60


def find_fees(items: pd.DataFrame, title_column: str | None) -> dict[str, str]:
    """Return the items that are fees: for the text of each ID its title, which is empty if it has none."""
    ids = items["item_id"].astype(TEXT)
    has_titles = title_column is not None and is_text(items[title_column])
    titles = items[title_column].fillna("") if has_titles else pd.Series("", items.index, TEXT)
    typed_in = ~ids.str.contains("[0-9]") | ((ids.str.len() <= 3) & ids.str.match("[A-Za-z]"))
    typed_in &= typed_in.mean() <= 0.2
    # One quick pass over a large catalogue leaves few items to look at closely.
    hint = f"(?i){_ANY}|{'|'.join(_SHORT_IDS)}".replace(" ?", ".?").replace(" ", "[^a-z]+")
    likely = (titles + " " + ids).str.contains(hint) & (titles.str.len() <= _LONGEST) & (ids.str.len() <= _LONGEST)
    rows = zip(ids[likely], titles[likely], typed_in[likely], strict=True)
    return {id: title for id, title, odd in rows if _is_fee(id, title, typed_in=odd)}


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+", text.casefold()))


def _is_fee(id: str, title: str, *, typed_in: bool) -> bool:
    # A year in brackets belongs to a film or a book. A word that is the item's whole ID says nothing about it.
    names = [] if re.search(r"\(\d{4}\)", title) else [_words(title), _words(title.replace(f"{id} ", ""))]
    code = "" if re.search(r"\d", id) else _words(id)
    if not title and typed_in and code in _SHORT_IDS:
        return True
    if not title or re.search(_SURE, code):
        names.append(code)
    return any(_MAY_BE_A_FEE.fullmatch(name) and (typed_in or _IS_A_FEE.search(name)) for name in names)
