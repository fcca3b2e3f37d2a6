// The visitor's user and clicks, and the shelves that follow from them. Clicks are sent as a history, never as events.
import { askShelf, lookUp, useKey } from "./api.js";
import { card, element, entry, nameOf, row } from "./cards.js";

const PLACES = 12;
const MOST_CLICKS = 50;
const TYPING_PAUSE = 150;

const $ = (selector) => document.querySelector(selector);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

let shop = null;
let user = null;
let clicked = [];
// Answers can overtake each other, so only those of the latest round are drawn.
let round = 0;
let userRound = 0;

function complain(error) {
  if (error.status === 401) return askForKey("The server no longer accepts this key.");
  $("#problem").textContent = error.message;
  $("#problem").hidden = false;
}

function askForKey(refusal = "") {
  $("#shop").hidden = true;
  $("#unlock").hidden = false;
  $("#refusal").textContent = refusal;
  $("#key").focus();
}

async function open(refusal) {
  try {
    shop = await lookUp("shop");
  } catch (error) {
    return error.status === 401 ? askForKey(refusal) : complain(error);
  }
  $("#unlock").hidden = true;
  $("#shop").hidden = false;
  $("#size").textContent = count(shop.items, "item");
  $("#user-picker").hidden = !(shop.has_users && shop.may_see_users);
  $("#no-users").hidden = !$("#user-picker").hidden;
  $("#no-users").textContent = shop.has_users ? "The read key does not list users." : "This model has no histories.";
  $("#other-key").hidden = shop.may_see_users || !shop.has_users;
  if (!shop.may_see_users) user = null;
  draw();
}

function click(item) {
  clicked = [...without(item), item].slice(-MOST_CLICKS);
  draw();
}

function without(item) {
  return clicked.filter((each) => String(each.item_id) !== String(item.item_id));
}

function unclick(item) {
  clicked = without(item);
  draw();
}

async function pickUser(id) {
  const own = ++userRound;
  const found = id === null ? null : { id, ...(await lookUp("history", { user_id: id })) };
  if (own !== userRound) return;
  user = found;
  draw();
}

function draw() {
  $("#problem").hidden = true;
  $("#user").hidden = !user;
  $("#user-name").textContent = user?.id ?? "";
  $("#user-events").textContent = user ? `${count(user.events, "event")}. The latest items come first.` : "";
  $("#history").replaceChildren(...(user?.items ?? []).map((item) => row(item, shop, click, item.event)));
  $("#clicked").replaceChildren(...[...clicked].reverse().map((item) => row(item, shop, unclick, "Remove")));
  $("#no-clicks").hidden = clicked.length > 0;
  $("#clear").hidden = clicked.length === 0;

  const ids = clicked.map((item) => String(item.item_id));
  const last = clicked.at(-1) ?? user?.items.find((item) => !item.negative);
  const one = last && { item_id: String(last.item_id) };
  const sources = [user && `the history of ${user.id}`, ids.length && count(ids.length, "clicked item")].filter(Boolean);
  const personal = sources.length ? `From ${sources.join(" and ")}` : "Popular items, until you pick a user or an item";
  round += 1;
  fill("recommend", { history: ids }, personal);
  fill("similar", one, last ? `Like ${nameOf(last)}` : "Click an item to see others like it.");
  if (ids.length > 1) fill("bought-together", { items: ids }, `With a cart of the ${ids.length} clicked items`);
  else fill("bought-together", one, last ? `With ${nameOf(last)}` : "Click an item to see what goes with it.");
  fill("trending", {}, "The largest shares of the recent events");
}

async function fill(name, request, caption) {
  const own = round;
  const shelf = $(`#${name}`);
  let items = [];
  if (request) {
    shelf.ariaBusy = "true";
    try {
      const reply = await askShelf(name, { ...request, user_id: user?.id, k: PLACES, explain: true, columns: shop.columns });
      items = reply.items;
      caption = reply.note ?? caption;
    } catch (error) {
      caption = error.message;
      if (error.status === 401) complain(error);
    }
  }
  if (own !== round) return;
  const list = shelf.querySelector("ol");
  const hadFocus = list.contains(document.activeElement);
  shelf.querySelector("p").textContent = caption;
  list.replaceChildren(...items.map((item) => card(item, shop, click)));
  list.scrollLeft = 0;
  if (hadFocus) list.querySelector("button")?.focus({ preventScroll: true });
  shelf.ariaBusy = "false";
}

// `search` gets the typed text and a function that closes the list, and returns the list's entries and a note.
function picker(box, search) {
  const [input, found, list, note] = ["input", ".found", "ul", "p"].map((each) => box.querySelector(each));
  let timer = null;
  let latest = 0;

  function close() {
    clearTimeout(timer);
    latest += 1;
    found.hidden = true;
  }

  function finish() {
    input.value = "";
    close();
  }

  async function show() {
    clearTimeout(timer);
    const own = ++latest;
    const [entries, text] = await search(input.value, finish).catch((error) => [[], error.message]);
    if (own !== latest) return false;
    list.replaceChildren(...entries);
    note.textContent = text;
    found.hidden = false;
    return true;
  }

  input.addEventListener("focus", show);
  input.addEventListener("click", () => found.hidden && show());
  input.addEventListener("input", () => {
    clearTimeout(timer);
    latest += 1;
    timer = setTimeout(show, TYPING_PAUSE);
  });
  input.addEventListener("keydown", async (event) => {
    if (event.key === "Enter" && (await show())) list.querySelector("button")?.click();
  });
  box.addEventListener("keydown", (event) => event.key === "Escape" && close());
  box.addEventListener("focusout", (event) => box.contains(event.relatedTarget) || close());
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
      pickUser(user_id).catch(complain);
    };
    return entry("row", choose, element("span", "words title", user_id), element("small", "mark", count(events, "event")));
  });
  return [entries, users.length ? "" : "No user found."];
});

$("#unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  useKey($("#key").value);
  $("#key").value = "";
  open("The server does not accept this key.");
});
$("#other-key").addEventListener("click", () => askForKey());
$("#no-user").addEventListener("click", () => pickUser(null));
$("#clear").addEventListener("click", () => {
  clicked = [];
  draw();
});
open();
