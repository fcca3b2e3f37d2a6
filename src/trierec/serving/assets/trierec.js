// <trierec-shelf> shows a list, and reports which of its items came into view and which were clicked.
(() => {
  const script = document.currentScript;
  const { key, token } = script.dataset;
  const server = new URL(".", script.src);
  const SLOT = `trierec ${server}`;

  async function post(path, body, bearer) {
    const headers = { "Content-Type": "application/json", ...(bearer && { Authorization: `Bearer ${bearer}` }) };
    const options = { method: "POST", headers, body: JSON.stringify(body), keepalive: path === "events" };
    const response = await fetch(new URL(path, server), options);
    const text = await response.text();
    if (!response.ok) throw Object.assign(new Error(`trierec: ${text}`), { status: response.status });
    // JavaScript rounds integers past 2^53, so long ones are put in quotes first.
    const literals = /"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g;
    return JSON.parse(text.replace(literals, (each) => (/^-?\d{16,}$/.test(each) ? `"${each}"` : each)));
  }

  // A browser may refuse storage. Its visitor then lasts for one page.
  function stored(visitor) {
    try {
      if (visitor === undefined) return JSON.parse(localStorage.getItem(SLOT));
      if (visitor) localStorage.setItem(SLOT, JSON.stringify(visitor));
      else localStorage.removeItem(SLOT);
    } catch {}
    return visitor;
  }

  async function identify() {
    if ("anonymous" in script.dataset) return {};
    const visitor = stored();
    if (token) {
      if (visitor?.token) {
        const merging = post("visitors/merge", { token: visitor.token }, token);
        await merging.then(() => stored(null), (error) => error.status === 422 && stored(null));
      }
      return { token };
    }
    if (visitor?.expires > Date.now() / 1000 + 3600) return visitor;
    return post("visitors", {}, key).then(stored, () => ({}));
  }

  let identity = identify();

  async function ask(path, body) {
    const asked = identity;
    const send = (who) => post(path, { ...body, user_id: who.user_id }, who.token ?? key);
    const who = await asked;
    return send(who).catch(async (error) => {
      if (error.status !== 401 || !who.user_id) throw error;
      if (identity === asked) (stored(null), (identity = identify()));
      return send(await identity);
    });
  }

  const waiting = [];

  async function flush() {
    const who = await identity;
    const events = waiting.splice(0).map((each) => ({ ...each, user_id: who.user_id }));
    if (events.length && (who.token || who.user_id)) await post("events", { events }, who.token).catch(console.warn);
  }

  function track(event, item, request, said) {
    waiting.push({ event, item_id: String(item), request_id: request, ...said });
    if (event !== "impression") return flush();
    if (waiting.length === 1) setTimeout(flush, 500);
  }

  addEventListener("pagehide", flush);
  window.trierec = { track, user: async () => (await identity).user_id };

  // A template's {name} is a field or a column of the item. It is always set as text, and an address must be http(s).
  function filled(template, item) {
    const cells = { ...item.columns, ...item, title: item.title ?? item.item_id };
    const fill = (text, encode) => text.replace(/\{([^{}]+)\}/g, (_, name) => encode(String(cells[name] ?? "")));
    const card = template.content.firstElementChild.cloneNode(true);
    for (const element of [card, ...card.querySelectorAll("*")]) {
      for (const node of element.childNodes) if (node instanceof Text) node.data = fill(node.data, String);
      for (const { name, value } of [...element.attributes].filter((each) => each.value.includes("{"))) {
        const isAddress = /^(href|src|action|formaction)$/.test(name);
        const text = fill(value, isAddress && !value.startsWith("{") ? encodeURIComponent : String);
        const isSafe = !isAddress || (URL.canParse(text, location) && /^https?:$/.test(new URL(text, location).protocol));
        if (isSafe && !/^(on|srcdoc)/.test(name)) element.setAttribute(name, text);
        else element.removeAttribute(name);
      }
    }
    card.dataset.item = item.item_id;
    card.toggleAttribute("data-new", Boolean(item.new));
    return card;
  }

  const PLAIN = document.createElement("template");
  const link = PLAIN.content.appendChild(document.createElement("a"));
  link.setAttribute("href", "/products/{item_id}");
  link.textContent = "{title}";
  link.style.display = "block";

  class Shelf extends HTMLElement {
    async connectedCallback() {
      if (this.started) return;
      this.started = true;
      if (document.readyState === "loading") await new Promise((go) => addEventListener("DOMContentLoaded", go));
      const given = (name) => this.getAttribute(name) ?? undefined;
      const template = this.querySelector(":scope > template") ?? PLAIN;
      const named = [...template.innerHTML.matchAll(/\{([^{}]+)\}/g)].map((each) => each[1]);
      const columns = [...new Set(named)].filter((name) => !["item_id", "title", "rank", "reason"].includes(name));
      const body = { shelf: given("name"), item_id: given("item"), k: Number(given("k") ?? 10), columns };
      const options = { explain: named.includes("reason"), ...JSON.parse(given("options") ?? "{}") };
      const answer = await ask(given("list") ?? "recommend", { ...body, ...options });
      // What the element holds is the shop's own shelf. It stays if the server fails or has nothing to show.
      if (answer.items.length) this.replaceChildren(template, ...answer.items.map((item) => filled(template, item)));
      this.dataset.request = answer.request_id;
      this.watch(answer.request_id, { query: options.query, context: options.context });
      this.dispatchEvent(new CustomEvent("trierec", { detail: answer, bubbles: true }));
    }

    watch(request, said) {
      const seen = new IntersectionObserver(
        (entries) => {
          for (const { target } of entries.filter((each) => each.intersectionRatio >= 0.5)) {
            seen.unobserve(target);
            track("impression", target.dataset.item, request);
          }
        },
        { threshold: 0.5 },
      );
      for (const card of this.querySelectorAll("[data-item]")) seen.observe(card);
      const clicked = ({ target, button }) => {
        const card = target.closest("[data-item]");
        if (card && this.contains(card) && button < 2) track("click", card.dataset.item, request, said);
      };
      for (const type of ["click", "auxclick"]) this.addEventListener(type, clicked);
    }
  }

  customElements.define("trierec-shelf", Shelf);
})();
