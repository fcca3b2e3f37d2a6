import re
import shutil

import httpx
import pytest
import shops
from browsers import CHROMIUM, hosted
from fastapi import FastAPI, Response
from playwright.sync_api import expect, sync_playwright

from trierec import Recommender
from trierec.serving import create_app

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on the PATH")

MARKUP = '<script>window.ran = 1</script><svg onload="window.ran = 1"> 1234567890123456789 ' + "W" * 80
LONG = 900_000_000_000_000_001
QUICK = shops.TINY | {"training.epochs": 0.1}


@pytest.fixture(scope="module")
def site():
    """The shop's own site, with its pictures: the app, to which a test may add, and its origin."""
    app = FastAPI()
    picture = '<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"/>'
    app.get("/pictures/{name}")(lambda name: Response(picture, media_type="image/svg+xml"))
    with hosted(app) as origin:
        yield app, origin


@pytest.fixture(scope="module")
def url(site, tmp_path_factory):
    """A server with apps under prefixes. `bare` and `anonymous` have no catalogue, and IDs of 18 digits."""
    folder, items = tmp_path_factory.mktemp("page"), shops.catalogue()
    items["image"] = [f"{site[1]}/pictures/{id}, {site[1]}/second" for id in items["item_id"]]
    items.loc[7, ["title", "brand", "image"]] = MARKUP, "<marquee>", "javascript:window.ran = 1"
    items.loc[9, "brand"] = "The very long name of an old and honourable house " * 3
    items.loc[8, "image"] = f"{site[1]}/missing"
    model = Recommender("generative", settings=QUICK, device="cpu")
    model.fit(shops.planted(), items, embeddings=shops.vectors()).save(folder / "full")
    log = shops.planted()
    log[["user_id", "item_id"]] = log[["user_id", "item_id"]].map(lambda id: LONG + int(id[1:]))
    model = Recommender("generative", settings=QUICK, device="cpu").fit(log)
    model.save(folder / "bare")
    model.save(folder / "anonymous", histories=False)
    app = FastAPI()
    app.mount("/open", create_app(folder / "full"))
    app.mount("/changing", create_app(shutil.copytree(folder / "full", folder / "changing")))
    app.mount("/locked", create_app(folder / "full", api_key="full-key", read_key="read-key", cors=[site[1]]))
    for name in ("bare", "anonymous"):
        app.mount(f"/{name}", create_app(folder / name))
    with hosted(app) as origin:
        yield origin


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: re.search("Policy|Trusted", message.text) and errors.append(message.text))
    yield page
    page.close()
    assert errors == []


def test_the_search_box_fills_a_shelf_and_keeps_the_words_as_text(page, url):
    page.goto(f"{url}/open/")
    settle(page)
    page.fill("#words", "thnig number 17")
    expect(page.locator("#search li").first).to_contain_text("Thing number 17")
    page.fill("#words", "<qzxv>")
    page.press("#words", "Enter")
    expect(page.locator("#search p")).to_have_text("No item matches these words.")
    page.fill("#words", "")
    expect(page.locator("#search")).to_be_hidden()


def settle(page):
    expect(page.locator("#trending li").first).to_be_visible()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def choose(page, kind, text):
    page.fill(f"#{kind}-search", text)
    page.press(f"#{kind}-search", "Enter")
    expect(page.locator("#history li" if kind == "user" else f'#clicked [data-id="{text}"]').first).to_be_visible()
    settle(page)


def shown(page, shelf):
    return page.locator(f"#{shelf} li").evaluate_all("entries => entries.map(entry => entry.dataset.id)")


def check(page, url, shelf, **request):
    """Assert that a shelf has the items and reasons that its route gives."""
    items = httpx.post(f"{url}/{shelf}", json=request | {"k": 12, "explain": True}, trust_env=False).json()["items"]
    assert len(items) == 12 and shown(page, shelf) == [str(item["item_id"]) for item in items]
    assert page.locator(f"#{shelf} .reason").all_text_contents() == [item["reason"] for item in items]


def test_the_shelves_follow_the_user_and_the_clicks_and_nothing_is_written(page, url, site):
    requests, url = [], f"{url}/open"
    page.on("request", lambda request: requests.append((request.method, request.url)))
    page.goto(url)
    settle(page)
    check(page, url, "trending")
    assert shown(page, "similar") == []
    choose(page, "user", "u3")
    history = shops.planted().query("user_id == 'u3'")["item_id"].tolist()
    assert shown(page, "history") == history[::-1]
    check(page, url, "recommend", user_id="u3")
    check(page, url, "similar", item_id=history[-1], user_id="u3")
    assert sorted(shown(page, "buy-again")) == sorted(history)
    choose(page, "item", "i20")
    second = shown(page, "similar")[0]
    page.click("#similar .card")
    settle(page)
    check(page, url, "recommend", user_id="u3", history=["i20", second])
    check(page, url, "similar", item_id=second)
    check(page, url, "bought-together", items=["i20", second])
    page.click("#clicked .row")
    page.click("#no-user")
    settle(page)
    check(page, url, "recommend", history=["i20"])
    page.click("#clear")
    settle(page)
    check(page, url, "recommend")
    written = {address.removeprefix(url) for method, address in requests if method != "GET"}
    assert written == {"/recommend", "/similar", "/bought-together", "/buy-again", "/trending"}
    assert all(address.startswith((url, f"{site[1]}/pictures/i", f"{site[1]}/missing")) for _, address in requests)


def test_text_stays_text_without_the_policy_too_and_fits_a_phone(browser, url):
    page = browser.new_page(bypass_csp=True, viewport={"width": 390, "height": 800})
    page.goto(f"{url}/open/")
    choose(page, "user", "u3")
    choose(page, "item", "i7")
    expect(page.locator("#clicked .title")).to_have_text(MARKUP)
    expect(page.locator("#bought-together .reason").first).to_have_text(f"often bought with {MARKUP}")
    assert page.locator("body script, svg, marquee, #clicked img").count() == 0 and not page.evaluate("window.ran")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.close()


def test_pictures_are_shown_and_a_broken_one_gives_way(page, url):
    page.goto(f"{url}/open/")
    choose(page, "item", "i8")
    expect(page.locator("#clicked img")).to_have_count(0)
    choose(page, "item", "i9")
    expect(page.locator("#clicked img")).to_have_js_property("naturalWidth", 8)
    expect(page.locator("#similar img").first).to_have_js_property("naturalWidth", 8)
    expect(page.locator("#similar img").first).to_have_js_property("clientHeight", 136)


def test_a_key_is_asked_for_and_stays_out_of_addresses_and_storage(page, url):
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))

    def enter(key):
        page.fill("#key", key)
        page.press("#key", "Enter")

    page.goto(f"{url}/locked/")
    enter("wrong-key")
    expect(page.locator("#refusal")).to_contain_text("does not accept")
    enter("read-key")
    choose(page, "item", "i3")
    expect(page.locator("#user-search")).to_be_hidden()
    page.click("#other-key")
    enter("wrong-key")
    expect(page.locator("#refusal")).to_contain_text("does not accept")
    page.click("#back")
    choose(page, "item", "i4")
    page.click("#other-key")
    enter("full-key")
    choose(page, "user", "u3")
    assert not any("-key" in address for address in [*addresses, page.url])
    assert page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length") == 0


def test_long_integer_ids_keep_their_digits_in_a_catalogue_without_titles(page, url):
    page.goto(f"{url}/bare/")
    choose(page, "user", str(LONG + 2))
    check(page, f"{url}/bare", "recommend", user_id=LONG + 2)
    first = shown(page, "recommend")[0]
    page.click("#recommend .card")
    settle(page)
    expect(page.locator("#clicked .title")).to_have_text(first)
    check(page, f"{url}/bare", "similar", item_id=int(first))


def test_a_model_without_histories_offers_no_users_but_follows_clicks(page, url):
    page.goto(f"{url}/anonymous/")
    choose(page, "item", str(LONG + 4))
    expect(page.locator("#no-users")).to_have_text("This model has no histories.")
    expect(page.locator("#user-search")).to_be_hidden()
    check(page, f"{url}/anonymous", "recommend", history=[LONG + 4])


def test_a_late_answer_is_dropped_and_a_failure_is_named(page, url):
    held = []
    page.goto(f"{url}/open/")
    settle(page)
    page.route("**/similar", lambda route: held.append(route))
    page.click("#trending .card")
    expect(page.locator("#recommend p")).to_contain_text("1 clicked item")
    page.click("#clear")
    with page.expect_event("requestfinished", lambda request: request.url.endswith("/similar")):
        held[0].continue_()
    page.fill("#item-search", "no such item")
    expect(page.locator("#item-picker p")).to_have_text("0 items found.")
    assert shown(page, "similar") == []
    page.route("**/recommend", lambda route: route.abort())
    page.click("#trending .card")
    expect(page.locator("#recommend p")).to_have_text("The server cannot be reached. Try again")
    page.unroute_all(behavior="ignoreErrors")
    page.click("#recommend p button")
    expect(page.locator("#recommend li")).to_have_count(12)


def test_a_page_that_could_not_start_can_try_again(page, url):
    page.route("**/page/shop*", lambda route: route.fulfill(status=503, json={"detail": "Busy."}), times=1)
    page.goto(f"{url}/open/")
    expect(page.locator("#problem")).to_contain_text("Busy.")
    page.click("#problem button")
    settle(page)


def test_the_sidebar_follows_the_shop_and_outlives_a_reload(page, url):
    def change(method, path, body=None):
        assert httpx.request(method, f"{url}/changing/{path}", json=body, trust_env=False).status_code == 200

    page.goto(f"{url}/changing/")
    choose(page, "user", "u3")
    for item in ("i20", "i21"):
        choose(page, "item", item)
    page.reload()
    settle(page)
    assert shown(page, "clicked") == ["i21", "i20"] and len(shown(page, "history")) == 8 and page.url.endswith("/")
    change("PUT", "items", {"items": [{"item_id": "i20", "price": 777}]})
    change("DELETE", "items/i21")
    change("POST", "events", {"events": [{"user_id": "u3", "item_id": "i1"}]})
    page.evaluate("window.dispatchEvent(new Event('focus'))")
    expect(page.locator("#clicked .price")).to_have_text(["777"])
    expect(page.locator("#size")).to_have_text("39 items")
    assert shown(page, "history")[0] == "i1"
    change("DELETE", "users/u3")
    page.click("#clear")
    expect(page.locator("#user")).to_be_hidden()


def test_a_double_click_adds_one_item(page, url):
    page.goto(f"{url}/open/")
    settle(page)
    page.hover("#recommend .card")
    for clicks in (1, 2):
        page.mouse.down(click_count=clicks)
        page.mouse.up(click_count=clicks)
        settle(page)
    assert len(shown(page, "clicked")) == 1


def test_a_long_brand_leaves_the_price_in_sight(page, url):
    page.goto(f"{url}/open/")
    choose(page, "item", "i10")
    choose(page, "item", "i9")
    row = page.locator('#clicked [data-id="i9"] .price')
    expect(row).to_have_text("9.50")
    expect(row).to_be_in_viewport(ratio=1)
    page.click("#clicked .row")
    card = page.locator('#bought-together [data-id="i9"] .price')
    card.scroll_into_view_if_needed()
    expect(card).to_be_in_viewport(ratio=0.99)


def test_a_search_list_follows_the_arrow_keys_and_leaves_enter_to_an_input_method(page, url):
    page.goto(f"{url}/open/")
    page.fill("#item-search", "number 3")
    expect(page.locator("#item-picker p")).to_have_text("13 items found.")
    page.dispatch_event("#item-search", "keydown", {"key": "Enter", "isComposing": True})
    listed = shown(page, "item-options")
    for key in ("ArrowUp", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp"):
        page.press("#item-search", key)
    expect(page.locator("#item-options li:has([aria-selected=true])")).to_have_attribute("data-id", listed[1])
    page.press("#item-search", "Enter")
    settle(page)
    assert shown(page, "clicked") == [listed[1]]
