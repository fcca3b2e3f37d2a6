"""A generated shop, in which people work through a hobby's kit and tend to stay with a brand."""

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
    events = []
    for user in range(users):
        tastes = random.integers(ids.shape)
        time = 1_700_000_000 + int(random.integers(200 * 86_400))
        for _ in range(random.integers(5, 14)):
            events.append((f"U{user:04}", ids[tuple(tastes)], time))
            time += int(random.integers(600, 10 * 86_400))
            tastes[1] = (tastes[1] + 1) % ids.shape[1]
            tastes = np.where(random.random(4) < [0.2, 0.2, 0.35, 0.2], random.integers(ids.shape), tastes)
    log = pd.DataFrame(events, columns=["user_id", "item_id", "timestamp"])
    return log.drop_duplicates(["user_id", "item_id"], ignore_index=True), items
