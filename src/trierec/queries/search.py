"""Items for typed words, in the order of one user."""

from dataclasses import replace

import numpy as np
from pydantic import Field, PrivateAttr

from trierec.arguments import require
from trierec.data.context import LONGEST_VALUE
from trierec.errors import TrieRecError
from trierec.kernels.shortlists import top_of
from trierec.queries.columns import VisibleColumns
from trierec.queries.explanations import SEVERAL, Explanation, explain_to
from trierec.queries.predictor import Predictor
from trierec.queries.request import ListRequest, example
from trierec.ranking.query import Query
from trierec.search import scores as weighing
from trierec.search.index import words_of
from trierec.search.meaning import nearness
from trierec.search.scores import Clues, votes_of
from trierec.search.spelling import ItemWords, Spelling
from trierec.semantic_ids.text import text_columns, title_column

BEST_MATCHES, PERSONAL_ITEMS = 300, 30
"""Among so many of the best matches, the model finds so many that suit the user most."""

PERSONAL, SEEN = 0.8, -2.0
"""The weight of its scores, and what an item that the user has had loses in a shop whose users do not repeat."""

WORK = 100
"""A search is the work of ranking so many places, which keeps it out of a server's queue for light lists."""

NAMED = 5.0
"""The lead of the item whose ID was typed."""

NO_MATCH = "No item matches these words."


class Search(ListRequest):
    """The items that some words point to, by spelling, by meaning and by what others chose, in one user's order."""

    model_config = example(query="fairy lights", user_id="u1", k=10)

    positional = ("query", "user", "k")

    query: str = Field(max_length=LONGEST_VALUE, description=f"The words, of up to {LONGEST_VALUE} characters.")

    _clues: Clues = PrivateAttr()
    _chances: np.ndarray = PrivateAttr()
    _named: np.ndarray = PrivateAttr()

    @property
    def size(self) -> int:
        return max(super().size, WORK)

    def narrowed(self, predictor: Predictor, query: Query, items: np.ndarray) -> Query | str:
        require(isinstance(self.query, str), "query", self.query, "text, such as 'fairy lights'")
        if len(self.query) > LONGEST_VALUE:
            raise TrieRecError(f"The query has {len(self.query):,} characters, and the limit is {LONGEST_VALUE}.")
        model, text = predictor.model, " ".join(self.query.encode(errors="replace").decode().split())
        if not (words := words_of(text)):
            return "The query has no words."
        self._clues, trend = self._look_up(predictor, text, words), predictor.log_trend()
        self._named = (named := predictor.item_index.find([text, text.upper()]))[named >= 0][:1]
        matching, logits = self._clues.matching & model.active, self._clues.logits(trend, model.active)
        matching[self._named] = model.active[self._named]
        if not matching.any():
            return NO_MATCH
        # An ID that is a word of some title too, such as 360, gets no more than the best match has.
        logits[self._named] = logits.max() + NAMED * (self._clues.spelling.words.max() < 1)
        matching |= _chances(logits, model.active) >= weighing.LIKELY
        pins = predictor.item_index.find(self.pin or ())
        best = top_of(logits, BEST_MATCHES, matching & predictor.passing(query))[0]
        if len(best) > 1 and (own := predictor.scores_of(query, best, PERSONAL_ITEMS)) is not None:
            logits[best] += PERSONAL * np.arcsinh(own - np.median(own))
        if model.settings.data.exclude_seen:
            logits[query.items] += SEEN
        matching[pins[pins >= 0]] = True
        self._chances = _chances(logits, model.active)
        return replace(query, mask=matching & (model.active if query.mask is None else query.mask))

    def scores(self, predictor: Predictor, items: np.ndarray) -> np.ndarray:
        return self._chances

    def reasons(self, predictor: Predictor, query: Query, items: np.ndarray, listed: np.ndarray) -> list[Explanation]:
        """No reason quotes a query, and none rests on fewer than several users' choices."""
        if not len(listed):
            return []
        (words, trigrams), meaning, _, voters = self._clues
        holding = {
            "has this ID": np.isin(listed, self._named),
            "has all the words": words[listed] > 0.999,
            "often chosen after such searches": voters[listed] >= SEVERAL[0],
            "has similar words": (words[listed] >= weighing.MATCH_WORDS)
            | (trigrams[listed] >= weighing.MATCH_TRIGRAMS),
            "close in meaning": meaning[listed] >= weighing.MATCH_MEANING,
        }
        found = np.select(list(holding.values()), list(holding), "").tolist()
        others = iter(explain_to(predictor, query, listed[[not each for each in found]]))
        return [Explanation(listed[:0], each) if each else next(others) for each in found]

    def _look_up(self, predictor: Predictor, text: str, words: list[str]) -> Clues:
        model, nothing = predictor.model, np.zeros(len(predictor.model.active))
        spelling, meaning, features = Spelling(nothing, nothing), nothing, model.ensemble.features
        for index in model.histories.derived((ItemWords, *model.items), lambda: _index_of(predictor)):
            spelling = index.matches(model.items, words, VisibleColumns(predictor, self.public_columns).names)
        if model.ensemble.text_columns and features is not None:
            meaning = nearness(text, features, model.settings.text)
            meaning[list(model.unread)] = 0
        choices = model.histories.clicks.after(words)
        return Clues(spelling, meaning, *votes_of(choices, len(nothing), bool(model.settings.data.real_times)))


def _index_of(predictor: Predictor) -> list[ItemWords]:
    """Return the index of the title and the other text, unless the catalogue has none."""
    model = predictor.model
    described = model.ensemble.text_columns or text_columns(model.items, model.settings.text)
    columns = [name for name in dict.fromkeys([title_column(model.items), *described]) if name in model.items]
    return [ItemWords(list(map(str, columns)))] if columns else []


def _chances(logits: np.ndarray, offered: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max())
    return odds / odds[offered].sum()
