"""The usual names of columns, recognised in any letter case and spacing."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from trierec.errors import TrieRecError, suggest


@lru_cache(4096, typed=True)
def key(name: object) -> str:
    """Reduce a column's name to what identifies it: `Customer ID`, `customer_id:token` and `CustomerId` agree."""
    text = str(name).casefold()
    return re.sub(r":(token|float)(_seq)?$|\(.*\)\s*$|[\W_]", "", text) or text


def printable(text: object) -> str:
    """Return text with spaces in place of the control characters that a terminal would obey."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", " ", str(text)).strip()


@dataclass(frozen=True)
class Role:
    """What a column is for.

    Attributes:
        name: The column's name once it is read.
        setting: The setting that names the column, if there is one.
        usual: Its usual names in tiers, which slashes divide. A name in an earlier tier wins over a later one.
    """

    name: str
    setting: str | None
    usual: str

    def ranked(self, columns: Iterable[str]) -> list[str]:
        """Return the columns that have a usual name, the most usual first."""
        names = self.usual.replace("/", "").split()
        return sorted((each for each in columns if key(each) in names), key=lambda each: names.index(key(each)))

    def candidates(self, columns: Iterable[str]) -> list[str]:
        """Return the columns that have a usual name of the best tier present."""
        found = self.ranked(columns)
        best = next((tier for tier in map(str.split, self.usual.split("/")) if found and key(found[0]) in tier), [])
        return [each for each in found if key(each) in best]

    def find(self, columns: Sequence[str], named: str | None, where: str) -> str:
        """Return the column called `named`, or else the only one with a usual name.

        Raises:
            TrieRecError: There is no such column in the table called `where`, or there are several.
        """
        if named is not None:
            return find_column(named, columns, where)
        found = self.candidates(columns)
        if len(found) == 1:
            return found[0]
        cure = f"Name it with --set data.{self.setting}=NAME" if self.setting else f"Call it {self.name}"
        if found:
            raise TrieRecError(f"Any of {_listed(found)} could be the {self.name} column of {where}. {cure}.")
        if self.setting and any(re.fullmatch(r"[0-9][0-9 .:/T-]*", column) for column in columns):
            cure += ". If the header is missing, add one, or for a log give --set data.column_names=[...]"
        elif self.setting == "time_column":
            cure += ", or use --set data.time_format=order if the rows are in time order"
        raise TrieRecError(f"Found no {self.name} column in {where}, which has {_listed(columns)}.\n{cure}.")


USER = Role(
    "user_id",
    "user_column",
    "userid / customerid custid customerno customernumber reviewerid visitorid clientid memberid shopperid buyerid uid "
    "/ user customer visitor client member buyer username accountid "
    "/ customeruserid userpseudoid anonymousid distinctid / sessionid session "
    "/ customeremail customeruseremail useremail / billingemail / email emailaddress",
)
_ITEM_IDS = (
    "itemid / parentasin / productid stockcode asin movieid sku skuid articleid bookid trackid songid videoid "
    "businessid gameid iid productcode itemcode productno itemno productnumber itemnumber isbn"
)
_ITEM_WORDS = "item product article movie / lineitemsku listingid variantsku productsku itemsku aid itemsid productsid"
ITEM = Role("item_id", "item_column", f"{_ITEM_IDS} / {_ITEM_WORDS}")
CATALOGUE_ITEM = Role("item_id", "catalogue_id_column", f"{_ITEM_IDS} / id / {_ITEM_WORDS}")
TIME = Role(
    "timestamp",
    "time_column",
    "timestamp / unixreviewtime unixtime timestampms datetime eventtime eventtimestamp ts "
    "/ invoicedate orderdate ordertime purchasedate purchasetime transactiondate eventdate date time tdat "
    "/ createdat created occurredat purchasedat orderedat reviewtime / datecreatedgmt / datecreated postdate",
)
LOG_ROLES = (USER, ITEM, TIME)
EVENT = Role("event", "event_column", "event eventtype eventname action actiontype behaviortype behavior type")
ORDER = Role(
    "order",
    "order_column",
    "userpseudoid anonymousid visitorid "
    "sessionid session usersession sessionkey visitid orderid orderno ordernumber ordernum orderref orderreference "
    "ordercode orderkey invoiceno invoiceid invoicenumber invoicenum invoice transactionid transactionno "
    "transactionnumber transaction txnid basketid basketno basket cartid checkoutid receiptid receiptno receiptnumber "
    "receipt billno purchaseid salesorderid salesordernumber order",
)
QUANTITY = Role(
    "quantity",
    "quantity_column",
    "quantity qty units quantityordered qtyordered orderquantity orderqty lineitemquantity itemquantity productqty "
    "productquantity netquantity",
)
RATING = Role("rating", "rating_column", "rating stars starrating userrating overall")
QUERY = Role("query", "query_column", "query searchterm / searchquery searchterms searchphrase searchkeyword")
CLOCK = Role("clock", "clock_column", "")
ROLES = {"user": USER, "item": ITEM, "time": TIME, "clock": CLOCK, "event": EVENT, "order": ORDER}
ROLES |= {"quantity": QUANTITY, "rating": RATING, "query": QUERY}
"""What a column of a log can mean."""

EMBEDDING = Role("embedding", None, "embedding / embeddings vector emb itememb itemembedding")
SEMANTIC_ID = Role("semantic_id", None, "semanticid / semanticids sid codes")

_ROLES = (USER, CATALOGUE_ITEM, TIME, EMBEDDING, SEMANTIC_ID)
_DESCRIPTIVE = re.compile(
    r"(item|lineitem|product|movie|article|unit)?(title|name|description|brand|categor(y|ies)|subcategory|genres?|price)"
    r"|categorycode|categoryname|brandname|manufacturer|colou?r|department|artist|author"
)


def is_id(column: str) -> bool:
    """Tell whether a column has a usual name for user or item IDs."""
    return bool(USER.ranked([column]) or CATALOGUE_ITEM.ranked([column]))


def descriptive(columns: Sequence[str]) -> list[str]:
    """Return the columns of a log whose names say that they describe the item."""
    # Beside the text of a review, a plain "title" is the review's.
    keys = set(map(key, columns))
    other = "title" if keys & {"text", "review", "reviewtext"} else None
    return [each for each in columns if _DESCRIPTIVE.fullmatch(key(each)) and key(each) != other]


def header_score(cells: Iterable[object], expected: Iterable[str] = (), roles: Sequence[Role] = _ROLES) -> int:
    """Count the roles and `expected` names that a row has columns for; the header of a table scores highest."""
    names = [cell for cell in cells if isinstance(cell, str) and len(cell) < 100 and '":' not in cell]
    return sum(bool(role.ranked(names)) for role in roles) + len(set(map(key, names)) & set(map(key, expected)))


def find_column(name: str, columns: Sequence[str], where: str) -> str:
    """Return the column called `name`, exactly or else in any letter case and spacing.

    Raises:
        TrieRecError: The table called `where` has no such column, or several.
    """
    if name in columns:
        return name
    found = [column for column in columns if key(column) == key(name[:200])]
    if len(found) > 1:
        raise TrieRecError(f"{name[:60]!r} could be any of {_listed(found)} in {where}. Spell the name exactly.")
    if not found:
        raise TrieRecError(f"There is no column {name[:60]!r} in {where}. {suggest(name[:60], columns)}")
    return found[0]


def _listed(columns: Sequence[str]) -> str:
    return ", ".join(repr(column[:40]) for column in columns[:15]) + (", ..." if len(columns) > 15 else "")
