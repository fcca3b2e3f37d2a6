"""What describes the items: text, given vectors or given semantic IDs."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from trierec.config.settings import Settings
from trierec.config.tokenizer import TextSettings
from trierec.data import disk
from trierec.data.catalogues import read_embeddings, read_semantic_ids
from trierec.data.dataset import hashes
from trierec.data.ids import IdIndex
from trierec.data.io.tables import Source
from trierec.errors import TrieRecError
from trierec.progress import Progress
from trierec.semantic_ids.encoders import local_revision
from trierec.semantic_ids.sentences import choose_encoder, embed_texts
from trierec.semantic_ids.text import field_texts, item_texts, text_columns

FEATURE_WIDTH = 128
"""A dense scorer reads at most this many principal components of the item vectors."""

GIVEN = ("embedding", "semantic_id")
"""Catalogue columns that stand for the tables of the same names."""


@dataclass(frozen=True)
class Content:
    """Descriptions of items, one row each.

    Attributes:
        columns: The catalogue's text columns, if the vectors are to come from text.
        vectors: Given vectors, or those of the text once it is encoded.
        codes: Given semantic IDs.
    """

    columns: list[str]
    vectors: np.ndarray | None = None
    codes: np.ndarray | None = None

    @property
    def source(self) -> str:
        """What the first trie is made from: `ids`, `text`, `vectors` or, with none of them, `behaviour`."""
        if self.codes is not None:
            return "ids"
        return "text" if self.columns else "behaviour" if self.vectors is None else "vectors"

    def keys(self, items: pd.DataFrame) -> np.ndarray | None:
        """Return a hash of each item's description, or None if there is none."""
        given = self.vectors if self.codes is None else self.codes
        if given is not None:
            return pd.util.hash_pandas_object(pd.DataFrame(given), index=False).to_numpy()
        return hashes(item_texts(items, self.columns)) if self.columns else None

    def take(self, rows: np.ndarray) -> "Content":
        """Return the descriptions of some items."""
        return Content(
            self.columns, *(None if each is None else disk.stored(each[rows]) for each in (self.vectors, self.codes))
        )

    def chosen(self, items: pd.DataFrame, settings: TextSettings) -> dict[str, str]:
        """Return the settings of `choose_encoder` for the items' text, or none if no text is to be encoded."""
        return choose_encoder(item_texts(items, self.columns), settings) if self.columns else {}

    def pinned(self, settings: TextSettings) -> dict[str, str | None]:
        """Return the setting that holds later items to the revision of the encoder that has just read the text."""
        return {"text.revision": settings.revision or local_revision(settings.encoder)} if self.columns else {}

    def encoded(self, items: pd.DataFrame, encoder: str | TextSettings, device: str, progress: Progress) -> "Content":
        """Return the same with the text turned into vectors."""
        if not self.columns or self.vectors is not None:
            return self
        return replace(
            self, vectors=disk.stored(embed_texts(item_texts(items, self.columns), encoder, device, progress))
        )

    def fields(
        self, items: pd.DataFrame, encoder: str | TextSettings, device: str, progress: Progress
    ) -> list[np.ndarray]:
        """Return the vectors of each text field, for a tokenizer that quantises them apart."""
        if not self.columns:
            raise TrieRecError("This tokenizer reads the items' text fields. Give a catalogue with text, as --items.")
        return [embed_texts(texts, encoder, device, progress) for texts in field_texts(items, self.columns)]


def read_content(
    items: pd.DataFrame, settings: Settings, embeddings: Source | None, semantic_ids: Source | None
) -> tuple[Content, np.ndarray]:
    """Gather the descriptions of a catalogue's items, and mark the items that a given table lacks."""
    lacking = np.zeros(len(items), dtype=bool)
    given: list[np.ndarray | None] = []
    for column, source, read in zip(
        GIVEN, (embeddings, semantic_ids), (read_embeddings, read_semantic_ids), strict=True
    ):
        if source is None and column in items:
            source = items.loc[items[column].notna(), ["item_id", column]]
        if source is None:
            given.append(None)
            continue
        ids, rows = read(source)
        places = IdIndex(ids).find(items["item_id"])
        lacking |= places < 0
        given.append(rows[places])
    described = given[0] is not None
    text = settings.text
    if text.columns:
        names = ["title" if name == settings.data.title_column else name for name in text.columns]
        text = text.model_copy(update={"columns": names})
    columns = [] if described else text_columns(items.drop(columns=list(GIVEN), errors="ignore"), text)
    return Content(columns, *given), lacking


@dataclass(frozen=True)
class Features:
    """What the dense scorers read about each item.

    Attributes:
        values: Leading principal components of the vectors or, with no vectors, the given codes.
        projection: Turns a vector with a 1 appended into those components, so that new items get theirs.
    """

    values: np.ndarray
    projection: np.ndarray | None = None

    @classmethod
    def of(cls, content: Content) -> "Features | None":
        """Make the features of a catalogue. Components are half whitened, so that no few of them dominate."""
        if content.vectors is None:
            return None if content.codes is None else cls(content.codes)
        sample = content.vectors[:: len(content.vectors) // 100_000 + 1].astype(np.float64)
        mean = sample.mean(0)
        variances, axes = np.linalg.eigh((sample - mean).T @ (sample - mean) / len(sample))
        variances = variances[::-1][:FEATURE_WIDTH].clip(min=max(variances[-1] * 1e-4, 1e-30))
        axes = axes[:, ::-1][:, :FEATURE_WIDTH] * variances**-0.25 / np.sqrt(variances).sum() ** 0.5
        empty = cls(np.zeros((0, len(variances)), np.float32), np.vstack([axes, -mean @ axes]).astype(np.float32))
        return empty.extended(content)

    def extended(self, content: Content) -> "Features":
        """Return the features with those of further items appended."""
        if self.projection is None:
            assert content.codes is not None
            return Features(np.vstack([self.values, content.codes[:, : self.values.shape[1]]]))
        assert content.vectors is not None
        values = content.vectors @ self.projection[:-1] + self.projection[-1]
        return Features(disk.stored(np.vstack([self.values, values], dtype=np.float32)), self.projection)
