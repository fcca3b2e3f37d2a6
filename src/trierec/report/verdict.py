"""The page's first words: whether the model beats the simple baselines and any other models, and by how much."""

from collections.abc import Mapping
from typing import Any

from trierec.evaluation.baselines import RECALL
from trierec.evaluation.replay import verdict as of_replay
from trierec.evaluation.results import PROTOCOLS
from trierec.model import Model

BEATS = "This model beats the simple baselines."

OFFERS = {
    "cooccurrence": "what others took along with the user's latest items",
    "repeat": "what the user has had most often",
    "popularity": "the most popular items",
}


def verdict(model: Model, baselines: dict[str, Any] | None, against: Mapping[str, Model]) -> tuple[str, list[str]]:
    """Return a headline and the sentences behind it, for the protocol by which the model recommends.

    Args:
        baselines: That protocol's entry of `measure_baselines`, if there is one.
    """
    key = PROTOCOLS[bool(model.settings.data.exclude_seen)]
    headline, sentence = _against_baselines(model, baselines)
    sentences, own = [sentence], _unlimited(model.results[key])
    if "rival" in (replayed := model.results.get("replay", {})):
        # The baselines above know only the training period, so the live rivals have the last word.
        sentences.append(f"Live rivals are harder to beat, and a replay of new items has them. {of_replay(replayed)}")
        if replayed["lead"][0] <= 0 and headline == BEATS:
            how = "does worse" if replayed["lead"][1] < 0 else "is not clearly better"
            headline = f"This model beats the simple baselines, but {how} than live counting."
    for name, other in against.items():
        theirs = _unlimited(other.results[key])
        sentences.append(f"It found {_gap(own, theirs)} {name} ({own:.1%} against {theirs:.1%}).")
    if "mix" in model.results[key]:
        sentences.append(_mix(model.results[key]))
    return headline, sentences


def _against_baselines(model: Model, baselines: dict[str, Any] | None) -> tuple[str, str]:
    if baselines is None:
        advice = "To compare it, train one on the same log, and add its folder with --against."
        return "This folder has no histories and no figures of the simple baselines.", advice
    best, own, (low, high) = baselines["best"], baselines["model"], baselines["interval"]
    theirs, found = baselines["metrics"][best][RECALL], f"Its top 10 found {own:.1%} of what users took next"
    if baselines["users"] < model.results["users"]:
        found += f", in a sample of {baselines['users']:,} test users"
    if best == model.recipe.method:
        return "This model is itself the best of the simple baselines.", f"{found}."
    rival = f"the best baseline, which offers {OFFERS[best]} and found {theirs:.1%}"
    sentence = f"{found}. That is {_gap(own, theirs)} {rival}."
    if low > 0:
        return BEATS, sentence
    if high < 0:
        return "This model does worse than a simple baseline.", sentence
    chance = f" With {baselines['users']:,} test users, the difference could be chance." * (own != theirs)
    return "This model is not clearly better than the simple baselines.", sentence + chance


def _mix(figures: dict[str, Any]) -> str:
    mix = figures["mix"]
    traded = [
        f"{figures['slices'][name][RECALL]:.1%} of the {name} in place of {mix['slices'][name][RECALL]:.1%}"
        for name in ("new items", "repeats")
        if name in mix["slices"]
    ]
    return (
        f"That comparison sets no limit on past purchases. The lists that are served give them at most "
        f"{mix['share']:.0%} of the places, and found {figures['metrics'][RECALL]:.1%} in all"
        + (f": {', and '.join(traded)}." if traded else ".")
    )


def _unlimited(figures: dict[str, Any]) -> float:
    return float(figures.get("mix", figures)["metrics"][RECALL])


def _gap(own: float, theirs: float) -> str:
    if own == theirs:
        return "as much as"
    if not theirs:
        return "more than"
    if own >= 2 * theirs:
        return f"{own / theirs:.1f} times as much as"
    gap = abs(own / theirs - 1)
    return f"{gap:.{int(gap < 0.01)}%} {'more' if own > theirs else 'less'} than"
