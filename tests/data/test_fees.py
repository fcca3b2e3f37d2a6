import json
import shlex

import pandas as pd
import pytest

from trierec.config.presets import resolve
from trierec.data.fees import find_fees
from trierec.training.inputs import read_first_log

FEES = (
    "POSTAGE; DOTCOM POSTAGE; CARRIAGE; Next Day Carriage; Manual; Discount; 10% discount; Bank Charges; AMAZON FEE; "
    "Shipping & Handling; Standard shipping (UK); Gift wrap; Gift-wrapping service; Adjust bad debt; adjustment; "
    "PACKING CHARGE; P&P; Restocking fee; Sales Tax; Versandkosten; SAMPLES"
)
PRODUCTS = (
    "FRENCH CARRIAGE LANTERN; POSTCARD; BLACK BAROQUE CARRIAGE CLOCK; SPACEBOY GIFT WRAP; COFFEE; Toffee; Poster; "
    "Manual coffee grinder; Owner's Manual; USB charger; Quick Charge; Postage stamp album; Shipping Container Homes; "
    "Kiki's Delivery Service; Delivery (2005); The Commission; La Fee; Felt tip; Taxi; Amazon Gift Card"
)


def test_a_title_counts_only_if_all_of_it_names_a_fee():
    titles = [*FEES.split("; "), *PRODUCTS.split("; "), None]
    items = pd.DataFrame({"item_id": range(len(titles)), "title": titles})
    assert list(find_fees(items, "title").values()) == FEES.split("; ")


def test_ids_count_too():
    ids = ["POST", "BANK CHARGES", "AMAZONFEE", "shipping_fee", "gift-wrap", "POSTCARD", "COFFEE", "post-17", "TIP-3"]
    assert list(find_fees(pd.DataFrame({"item_id": ids}), None)) == ids[:5]
    titled = {"SHIPPING": "Hermes 48", "CRUK": "CRUK Commission", "POST": "Fence post", "DELIVERY-2": "Toy van"}
    items = pd.DataFrame({"item_id": list(titled), "title": list(titled.values())})
    assert list(find_fees(items, "title")) == ["SHIPPING", "CRUK"]


@pytest.mark.parametrize(
    ("rules", "left"),
    [
        ({}, ["a", "b"]),
        ({"item_id": {"not_in": ["a"]}}, ["b"]),
        ({"StockCode": {"ne": "a"}}, ["b"]),
        ({"StockCode": ["a", "it's"]}, ["a"]),
        ({"Price": {"gt": 1}}, ["b"]),
    ],
)
def test_the_note_gives_the_rule_that_drops_them_and_keeps_the_users_own(rules, left):
    columns = {"StockCode": ["a", "b", "it's"], "Description": ["Mug", "Postcard", "Postage"], "Price": [1, 2, 3]}
    log = pd.DataFrame(columns | {"user_id": "u", "timestamp": range(3)})
    first = read_first_log(log, None, resolve(overrides={"data.item_rules": rules}))
    assert "it's" in first.events["item_id"].tolist()
    key, _, value = shlex.split(first.notes[-1].partition("--set ")[2])[0].partition("=")
    second = read_first_log(log, None, resolve(overrides={key: json.loads(value)}))
    assert second.events["item_id"].tolist() == left and not any("fee" in note for note in second.notes)
