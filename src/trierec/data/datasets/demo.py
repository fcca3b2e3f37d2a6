"""A generated shop, in which people work through a hobby's kit, favour a brand and follow the week's fashion."""

import numpy as np
import pandas as pd

KITS = {
    "Camping": ["tent", "sleeping bag", "sleeping mat", "camp stove", "lantern", "water filter"],
    "Coffee": ["espresso machine", "coffee grinder", "coffee beans", "milk jug", "tamper", "descaler"],
    "Cycling": ["road bike", "helmet", "bike lock", "bike lights", "tyre pump", "chain oil"],
    "Gardening": ["raised bed", "potting soil", "tomato seeds", "watering can", "pruning shears", "plant food"],
    "Painting": ["easel", "canvas", "acrylic paints", "brush set", "palette", "varnish"],
    "Photography": ["camera", "zoom lens", "memory card", "tripod", "camera bag", "flash"],
    "Baking": ["stand mixer", "loaf tin", "bread flour", "dough scraper", "proofing basket", "bread knife"],
    "Running": ["running shoes", "running socks", "sports watch", "rain jacket", "energy gels", "foam roller"],
}
BRANDS = ["Alder", "Birch", "Cedar", "Hazel", "Rowan"]
GRADES = ["basic", "premium"]
FUNNEL, GOING_ON = ["view", "cart", "purchase", "return"], [0.3, 0.5, 0.1]
"""The types of event, and the chance that each leads to the next."""

WEEKS, WEEK = 20, 7 * 86_400


def make_shop(users: int = 2000, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a log and a catalogue of 480 items. Item IDs are dealt at random, so they say nothing."""
    random = np.random.default_rng(seed)
    rows = [
        (f"{brand} {grade} {product}", brand, hobby, round(float(random.uniform(5, 60)) * (1 + 2 * level), 2))
        for hobby, kit in KITS.items()
        for product in kit
        for brand in BRANDS
        for level, grade in enumerate(GRADES)
    ]
    items = pd.DataFrame(rows, columns=["title", "brand", "category", "price"])
    items.insert(0, "item_id", [f"P{number:03}" for number in random.permutation(len(items))])
    ids = items["item_id"].to_numpy().reshape(len(KITS), -1, len(BRANDS), len(GRADES))
    fashions = random.integers(ids.shape, size=(WEEKS, 4))
    events = []
    for user in range(users):
        tastes, start = random.integers(ids.shape), 1_700_000_000
        time = start + int(random.integers(WEEKS * WEEK))
        for _ in range(random.integers(5, 14)):
            if time >= start + WEEKS * WEEK:
                break
            # Each week, all hobbies have a brand in fashion, and one item is on everybody's mind.
            fashion = fashions[(time - start) // WEEK]
            tastes[2] = fashion[2] if random.random() < 0.25 else tastes[2]
            item = ids[tuple(fashion if random.random() < 0.15 else tastes)]
            steps = 1 + int(np.cumprod(random.random(len(GOING_ON)) < GOING_ON).sum())
            events += [(f"U{user:04}", item, time + 90 * step, name) for step, name in enumerate(FUNNEL[:steps])]
            time += int(random.integers(600, 4 * 86_400))
            tastes[1] = (tastes[1] + 1) % ids.shape[1]
            tastes = np.where(random.random(4) < [0.2, 0.2, 0.35, 0.2], random.integers(ids.shape), tastes)
    log = pd.DataFrame(events, columns=["user_id", "item_id", "timestamp", "event"])
    return log.drop_duplicates(["user_id", "item_id", "event"], ignore_index=True), items
