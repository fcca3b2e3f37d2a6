import pandas as pd
import pytest

from trierec.config.presets import resolve
from trierec.data.fees import find_fees
from trierec.data.frames import TEXT
from trierec.training.inputs import read_first_log

FEES = (
    "POSTAGE; DOTCOM POSTAGE; Next Day Carriage; Bank Charges; AMAZON FEE; Shipping & Handling; "
    "Standard shipping (UK); "
    "Gift-wrapping service; Adjust bad debt; adjustment; PACKING CHARGE; P&P; Restocking fee; Sales Tax; Versandkosten"
)
PRODUCTS = (
    "FRENCH CARRIAGE LANTERN; POSTCARD; BLACK BAROQUE CARRIAGE CLOCK; SPACEBOY GIFT WRAP; COFFEE; Toffee; Poster; "
    "Manual coffee grinder; Owner's Manual; USB charger; Quick Charge; Postage stamp album; Shipping Container Homes; "
    "Kiki's Delivery Service; Delivery (2005); The Commission; La Fee; Felt tip; Taxi; Amazon Gift Card; Damaged; "
    "Delivery; Line of Duty; Porto; Kleine Fee; Gift wrap"
)


def test_a_title_counts_only_if_all_of_it_surely_names_a_fee():
    titles = [*FEES.split("; "), *PRODUCTS.split("; "), None]
    items = pd.DataFrame({"item_id": range(len(titles)), "title": titles}).astype({"title": TEXT})
    assert list(find_fees(items, "title").values()) == FEES.split("; ")


def test_a_doubtful_title_counts_under_an_id_that_was_typed_in():
    titles = {"M": "Manual", "C2": "CARRIAGE", "CRUK": "CRUK Commission", "SHIPPING": "Hermes 48", "POST": "Fence post"}
    titles |= {"20001": "Manual"} | {str(10_000 + row): "Mug" for row in range(30)}
    items = pd.DataFrame({"item_id": list(titles), "title": list(titles.values())}, dtype=TEXT)
    assert list(find_fees(items, "title")) == ["M", "C2", "CRUK", "SHIPPING"]
    assert find_fees(pd.DataFrame({"item_id": ["damaged", "emma"], "title": ["Damaged", "Emma"]}), "title") == {}


def test_ids_count_where_there_are_no_titles():
    ids = ["POST", "BANK CHARGES", "AMAZONFEE", "shipping_fee", "POSTCARD", "COFFEE", "post-17", *range(1000, 1040)]
    assert list(find_fees(pd.DataFrame({"item_id": ids}), None)) == ids[:4]


@pytest.mark.parametrize(
    ("settings", "chosen"), [({}, ["P1"]), ({"data.fee_items": []}, None), ({"data.withhold": []}, None)]
)
def test_fees_are_chosen_at_reading_unless_a_setting_says_otherwise(settings, chosen):
    log = pd.DataFrame({"sku": ["A1", "P1"], "Description": ["Mug", "Postage"], "user_id": "u", "timestamp": [1, 2]})
    read = read_first_log(log, None, resolve(overrides=settings))
    assert read.chosen.get("data.fee_items") == chosen
    assert ("'fee' (P1); --set 'data.withhold=" in read.notes[-1]) == bool(chosen)
