// The visitor's user and clicks, and the shelves that follow from them. Clicks are sent as a history, never as events.
import { askShelf, lookUp, useKey } from "./api.js";
import { card, element, entry, nameOf, row } from "./cards.js";
import { picker } from "./picker.js";

const PLACES = 12;
const MOST_CLICKS = 50;
const TYPING_PAUSE = 250;

const $ = (selector) => document.querySelector(selector);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// The visitor's choices are kept in the tab's history, which outlives a reload and is in no address or storage.
let { userId = null, ids = [] } = history.state ?? {};
// What the server last said of the shop and of those choices.
let shop = null;
let user = null;
let clicked = [];
// Answers can overtake each other, so only the latest of each shelf is drawn.
const rounds = {};
let lookUps = 0;

function complain(error) {
  if (error.status === 401) return askForKey(shop && "The server no longer accepts this key.");
  $("#problem span").textContent = error.message;
  $("#problem").hidden = false;
}

function askForKey(refusal, mayGoBack = false) {
  $("#shop").hidden = $("#problem").hidden = true;
  $("#unlock").hidden = false;
  $("#back").hidden = !mayGoBack;
  $("#refusal").textContent = refusal ?? "";
  $("#key").focus();
}

async function historyOf(id) {
  try {
    return { id, ...(await lookUp("history", { user_id: id })) };
  } catch (error) {
    if (error.status === 403 || error.status === 404) return null;
    throw error;
  }
}

// The catalogue and the user's events can change at any time, so they are asked for again with every step.
async function refresh(always = true) {
  const own = ++lookUps;
  history.replaceState({ userId, ids }, "");
  const asked = [lookUp("shop"), userId === null ? null : historyOf(userId), lookUp("cards", ids.map((id) => ["id", id]))];
  if (always) document.querySelectorAll("main section").forEach((shelf) => (shelf.ariaBusy = "true"));
  const found = await Promise.all(asked).catch((error) => own === lookUps && complain(error));
  if (own !== lookUps) return;
  if (!found) return document.querySelectorAll("main section").forEach((shelf) => (shelf.ariaBusy = "false"));
  const before = JSON.stringify([shop, user, clicked]);
  [shop, user, { items: clicked }] = found;
  ids = clicked.map((item) => item.item_id);
  if (!user && shop.may_see_users) userId = null;
  history.replaceState({ userId, ids }, "");
  if (always || $("main [aria-busy=true]") || before !== JSON.stringify([shop, user, clicked])) draw();
}

function click(item) {
  ids = [...without(item), String(item.item_id)].slice(-MOST_CLICKS);
  refresh();
}

function without(item) {
  return ids.filter((id) => id !== String(item.item_id));
}

function unclick(item) {
  ids = without(item);
  refresh();
}

function pickUser(id) {
  userId = id;
  refresh();
}

function draw() {
  $("#problem").hidden = $("#unlock").hidden = true;
  $("#shop").hidden = false;
  $("#size").textContent = count(shop.items, "item");
  $("#user-picker").hidden = !(shop.has_users && shop.may_see_users);
  $("#no-users").hidden = !$("#user-picker").hidden;
  $("#no-users").textContent = shop.has_users ? "The read key does not list users." : "This model has no histories.";
  $("#other-key").hidden = shop.may_see_users || !shop.has_users;
  $("#user").hidden = $("#buy-again").hidden = !user;
  $("#user-name").textContent = user?.id ?? "";
  $("#user-events").textContent = user ? `${count(user.events, "event")}. The latest items come first.` : "";
  $("#history").replaceChildren(...(user?.items ?? []).map((item) => row(item, shop, click, item.event)));
  $("#clicked").replaceChildren(...[...clicked].reverse().map((item) => row(item, shop, unclick, "Remove")));
  $("#no-clicks").hidden = clicked.length > 0;
  $("#clear").hidden = clicked.length === 0;

  const last = clicked.at(-1) ?? user?.items.find((item) => !item.negative);
  const one = last && { item_id: last.item_id };
  const sources = [user && `the history of ${user.id}`, ids.length && count(ids.length, "clicked item")].filter(Boolean);
  const personal = sources.length ? `From ${sources.join(" and ")}` : "Popular items, until you pick a user or an item";
  search();
  fill("recommend", { history: ids }, personal);
  fill("similar", one, last ? `Like ${nameOf(last)}` : "Click an item to see others like it.");
  if (ids.length > 1) fill("bought-together", { items: ids }, `With a cart of the ${ids.length} clicked items`);
  else fill("bought-together", one, last ? `With ${nameOf(last)}` : "Click an item to see what goes with it.");
  fill("buy-again", user && {}, "Past purchases, the likeliest first");
  fill("trending", {}, "The largest shares of the recent events");
}

function search() {
  const query = $("#words").value.trim();
  $("#search").hidden = !query;
  fill("search", query && { query, history: ids }, `For “${query}”`);
}

async function fill(name, request, caption) {
  const own = (rounds[name] = (rounds[name] ?? 0) + 1);
  const shelf = $(`#${name}`);
  let items = [];
  let said = [caption];
  if (request) {
    shelf.ariaBusy = "true";
    try {
      const reply = await askShelf(name, { ...request, user_id: user?.id, k: PLACES, explain: true, columns: shop.columns });
      items = reply.items;
      said = [reply.note ?? caption];
    } catch (error) {
      const retry = element("button", "link", "Try again");
      retry.addEventListener("click", () => refresh());
      said = [error.message, " ", retry];
      if (error.status === 401) complain(error);
    }
  }
  if (own !== rounds[name]) return;
  const list = shelf.querySelector("ol");
  const hadFocus = shelf.contains(document.activeElement);
  shelf.querySelector("p").replaceChildren(...said);
  list.replaceChildren(...items.map((item) => card(item, shop, click)));
  list.scrollLeft = 0;
  if (hadFocus) shelf.querySelector("button")?.focus({ preventScroll: true });
  shelf.ariaBusy = "false";
}

picker($("#item-picker"), async (q, finish) => {
  const { items, total } = await lookUp("items", { q });
  const choose = (item) => {
    finish();
    click(item);
  };
  return [items.map((item) => row(item, shop, choose)), `${count(total, "item")} found.`];
});

picker($("#user-picker"), async (q, finish) => {
  const { users } = await lookUp("users", { q });
  const entries = users.map(({ user_id, events }) => {
    const choose = () => {
      finish();
      pickUser(user_id);
    };
    return entry("row", choose, element("span", "words title", user_id), element("small", "mark", count(events, "event")));
  });
  return [entries, users.length ? "" : "No user found."];
});

let typing = null;
for (const type of ["input", "submit"]) {
  $("#search-box").addEventListener(type, (event) => {
    event.preventDefault();
    clearTimeout(typing);
    typing = setTimeout(search, type === "input" ? TYPING_PAUSE : 0);
  });
}

$("#unlock").addEventListener("submit", async (event) => {
  event.preventDefault();
  const typed = $("#key").value;
  $("#key").value = "";
  try {
    await useKey(typed);
    refresh();
  } catch (error) {
    $("#refusal").textContent = error.status === 401 ? "The server does not accept this key." : error.message;
  }
});
$("#unlock").addEventListener("keydown", (event) => event.key === "Escape" && !$("#back").hidden && refresh());
$("#other-key").addEventListener("click", () => askForKey("", true));
for (const button of ["#back", "#problem button"]) $(button).addEventListener("click", () => refresh());
$("#no-user").addEventListener("click", () => pickUser(null));
$("#clear").addEventListener("click", () => {
  ids = [];
  refresh();
});
window.addEventListener("focus", () => $("#shop").hidden || refresh(false));
refresh();
