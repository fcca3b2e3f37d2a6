import numpy as np
import pandas as pd
import pytest
import shops
from hypothesis import given
from hypothesis import strategies as st

from trierec import TrieRecError
from trierec.data.conditions import ConditionIndex
from trierec.kernels.shortlists import top_of
from trierec.queries.merchandising import Rules, arrange
from trierec.queries.value import worth

RULES = [
    {},
    {"max_per": {"brand": 4}},
    {"diversity": 0.6},
    {"boost": {"where": {"brand": "Alder"}, "factor": 50}, "pin": {"i30": 2, "i31": 7}},
]


@pytest.fixture(scope="module")
def model():
    return shops.fit(settings={"tokenizer.codes": 4, "tokenizer.levels": 2})


def by_hand(scores, boosts, brands, codes, bought, passing, cap, repeats, diversity):
    chosen = []
    while True:
        values = {}
        for item in set(np.flatnonzero(passing)) - set(chosen):
            if (brands[chosen] == brands[item]).sum() < cap and not (
                item in bought and np.isin(chosen, bought).sum() >= repeats
            ):
                shared = (codes[chosen] == codes[item]).cumprod(1).sum()
                values[item] = scores[item] + boosts[item] + shared * np.log(1 - diversity)
        if not values:
            return chosen
        chosen.append(max(values, key=values.get))


@given(st.integers(0, 10_000), st.integers(1, 5), st.integers(0, 3), st.floats(0, 0.9), st.integers(1, 8))
def test_asking_for_a_few_items_at_a_time_gives_the_list_that_all_scores_give(seed, cap, repeats, diversity, depth):
    random = np.random.default_rng(seed)
    scores, boosts = random.normal(size=30), random.choice([0.0, 3.0, -2.0], 30)
    brands, codes = random.integers(5, size=30), random.integers(3, size=(30, 2))
    bought, passing = random.choice(30, 10, replace=False), random.random(30) < 0.8
    groups = ConditionIndex(pd.DataFrame({"brand": brands})).groups("brand")
    rules = Rules(boosts, {}, ((groups, cap),), repeats, diversity, codes)
    items, found = arrange(lambda count, mask: top_of(scores, count, mask), rules, passing, bought, 12, depth)
    assert items.tolist() == by_hand(scores, boosts, brands, codes, bought, passing, cap, repeats, diversity)[:12]
    np.testing.assert_allclose(found, (scores + boosts)[items])


@pytest.mark.parametrize("rules", RULES, ids=str)
@pytest.mark.parametrize("query", ["recommend", "similar", "bought_together", "rerank", "search", "trending"])
def test_pages_neither_repeat_nor_skip(model, query, rules):
    arguments = {
        "recommend": {"user": "u1"},
        "rerank": {"items": [f"i{n}" for n in range(40)], "user": "u1"},
        "trending": {},
        "search": {"query": "thing", "user": "u1"},
    }.get(query, {"items": ["i3"]}) | rules
    whole = getattr(model, query)(k=12, **arguments)
    pages = pd.concat([getattr(model, query)(k=4, offset=offset, **arguments) for offset in (0, 4, 8)])
    assert pages["item_id"].tolist() == whole["item_id"].tolist()
    assert pages["rank"].tolist() == list(range(1, 13))


def test_the_pages_of_a_beam_search_cover_the_catalogue_once():
    model = shops.fit(settings=shops.ALONE | {"search.beam": 2, "training.epochs": 0.1, "tokenizer.codes": 4})
    pages = [model.recommend(user="u1", k=3, offset=offset, exclude_seen=False) for offset in range(0, 42, 3)]
    assert sorted(pd.concat(pages)["item_id"]) == sorted(shops.catalogue()["item_id"])


def test_a_boost_multiplies_the_probability_and_a_small_factor_buries(model):
    plain = model.recommend(user="u1", k=40).set_index("item_id")["score"]
    last, first = plain.index[-1], plain.index[0]
    rules = [{"where": {"item_id": last}, "factor": 1e20}, {"where": {"item_id": first}, "factor": 1e-20}]
    boosted = model.recommend(user="u1", k=5, boost=rules)
    assert boosted["item_id"].tolist() == [last, *plain.index[1:5]]
    assert boosted["score"][0] == pytest.approx(plain[last] + np.log(1e20), abs=1e-3)


def test_a_pin_has_its_place_unless_a_filter_drops_it(model):
    plain = model.recommend(history=["i3"], k=5)["item_id"].tolist()
    pinned = model.recommend(history=["i3"], k=5, pin={plain[0]: 3, "i39": 1, "nothing": 2}, deny=["i39"])
    assert pinned["item_id"].tolist() == [*plain[1:3], plain[0], *plain[3:]]
    assert pinned.attrs["unknown_items"] == {"(visitor)": ["nothing"]}
    assert model.trending(3, pin=["i7", "i8"])["item_id"].tolist()[:2] == ["i7", "i8"]


def test_a_cap_counts_each_entry_of_a_list_and_no_blank():
    tags = pd.DataFrame({"item_id": ["i1", "i2", "i3"], "tags": [["a", "b"], ["b"], ["a"]]})
    model = shops.fit(settings={"training.epochs": 0.1}).add_items(tags)
    listed = set(model.trending(40, max_per={"tags": 1}, pin=["i1"])["item_id"])
    assert listed == set(shops.catalogue()["item_id"]) - {"i2", "i3"}


def test_diversity_spreads_a_list_over_the_branches(model):
    first_codes = model.semantic_ids().set_index("item_id")["semantic_id"].str[0]
    plain, spread = (model.similar(["i3"], 4, diversity=each)["item_id"].map(first_codes) for each in (0, 1))
    assert plain.nunique() < spread.nunique() == 4


def test_repeats_are_flagged_and_can_be_limited(model):
    own = set(shops.planted().query("user_id == 'u1'")["item_id"])
    asked = {"user": "u1", "k": 40, "exclude_seen": False, "columns": ["Price"]}
    everything, limited = model.recommend(**asked), model.recommend(**asked, max_repeats=2)
    assert set(everything.query("bought_before")["item_id"]) == own
    assert (limited["bought_before"].sum(), len(limited)) == (2, 34)
    assert (limited["price"] == limited["item_id"].str[1:].astype(int) + 0.5).all()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"offset": -1}, "offset must be a whole number"),
        ({"diversity": 2}, "from 0 to 1"),
        ({"max_per": {"brnd": 1}}, "Did you mean 'brand'"),
        ({"max_per": {"brand": 0}}, "1 or more"),
        ({"max_per": ["brand"]}, "a mapping"),
        ({"boost": {"brand": "Alder"}}, "a list of rules"),
        ({"boost": {"where": {"brand": "Alder"}, "factor": 0}}, "above 0"),
        ({"pin": {"i1": 1, "i2": 1}}, "same rank"),
        ({"pin": "i1"}, "not a list of IDs"),
        ({"columns": ["colour"]}, "no column 'colour'"),
        ({"max_repeat": 1}, "Did you mean 'max_repeats'"),
    ],
)
def test_a_malformed_rule_is_refused(model, rules, message):
    with pytest.raises(TrieRecError, match=message):
        model.recommend(user="u1", **rules)


@pytest.mark.parametrize("weight", [0, 0.5, 1])
def test_value_ranks_by_the_chance_times_the_column(model, weight):
    plain = model.recommend(["u1"], k=40, columns=["price"], exact=True)
    expected = (np.exp(plain["score"]) * plain["price"] ** weight).set_axis(plain["item_id"]).nlargest(10)
    valued = model.recommend(["u1"], value="price", value_weight=weight, exact=True)
    assert valued["item_id"].tolist() == expected.index.tolist()
    np.testing.assert_allclose(np.exp(valued["score"]), expected, rtol=1e-4)


def test_value_does_not_swamp_similarity(model):
    plain = model.similar(["i1"], k=39, columns=["price"]).set_index("item_id")
    valued = model.similar(["i1"], k=5, value="price").set_index("item_id")["score"]
    np.testing.assert_allclose(valued, (plain["score"] * plain["price"] ** 0.05).nlargest(5), rtol=1e-4)


def test_a_mistyped_blank_or_negative_value_does_not_lead_and_text_is_refused(model):
    values = np.append(np.linspace(1, 2, 200), [1e9, np.nan, -5, 0])
    np.testing.assert_allclose(np.exp(worth(values, np.ones(204, bool))[-4:]), [2, 1.5, 0, 0], atol=0.02)
    for options in ({"value": "brand"}, {"value": "margin"}, {"value": "price", "value_weight": 2}):
        with pytest.raises(TrieRecError, match=r"value|margin"):
            model.recommend(["u1"], **options)


def test_training_measures_what_value_gains_and_the_report_plots_it(model, folder, command):
    points = model._trained.results["value"]["points"]
    assert [each["weight"] for each in points] == [0, 0.25, 0.5, 0.75, 1] and points[0]["value"] > 0
    assert points[0]["recall@10"] == pytest.approx(model.evaluate().loc[0, "recall@10"], abs=0.02)
    page = folder.with_name("report.html")
    assert command("report", folder, "--out", page).code == 0
    section = page.read_text().partition('id="value"')[2].partition("</section>")[0]
    assert "<img" in section and all(f"{each['value']:.2f}" in section for each in points)
