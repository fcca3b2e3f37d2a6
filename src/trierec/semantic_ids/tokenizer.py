"""The item tokenizer: vectors in, one unique semantic ID for each item out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch

from trierec.config.tokenizer import TokenizerSettings
from trierec.errors import TrieRecError
from trierec.progress import Progress, silent
from trierec.semantic_ids.collisions import separate
from trierec.semantic_ids.features import Features, as_codes, as_vectors, signature
from trierec.semantic_ids.health import refuse_collapse
from trierec.semantic_ids.quantizers import Learned, find_quantizer
from trierec.semantic_ids.whitening import fit_whitening, whiten

_ROWS_PER_CHUNK = 8192
_WHITENING = "tokenizer.whitening"
_LEARNED = "learned."


class ItemTokenizer:
    """Gives each item a few learned codes, coarse to fine, and a collision code that makes its ID unique.

    Example:
        >>> tokenizer = ItemTokenizer(TokenizerSettings(method="rqvae"))
        >>> codes = tokenizer.fit(vectors)
        >>> new_codes = tokenizer.extend(codes, new_vectors)

    Args:
        settings: The method and its sizes. The default is residual k-means with three levels of 256 codes.
        seed: Decides every random choice. Global random state is neither read nor changed.
        device: Where autoencoders train. Everything else runs on the CPU.

    Raises:
        TrieRecError: The method is unknown.
    """

    def __init__(self, settings: TokenizerSettings | None = None, seed: int = 0, device: str = "cpu") -> None:
        self.settings = settings or TokenizerSettings()
        self._quantizer = find_quantizer(self.settings.method)(self.settings, seed, device)
        self._learned: Learned = {}
        self._sizes: list[int] = []
        self._widths: list[int] = []
        self._behaviour_map = np.empty((0, 0), np.float32)

    @property
    def needs_behaviour(self) -> bool:
        """Whether `fit` needs item vectors learned from the log."""
        return self._quantizer.needs_behaviour

    @property
    def needs_fields(self) -> bool:
        """Whether `fit` and `extend` need vectors of each text field."""
        return self._quantizer.needs_fields

    @property
    def codebook_sizes(self) -> list[int]:
        """The number of codes at each learned level. The collision level has no codebook and is not listed."""
        self._require_fitted()
        return list(self._sizes)

    def fit(
        self,
        vectors: np.ndarray,
        *,
        behaviour: np.ndarray | None = None,
        fields: Sequence[np.ndarray] | None = None,
        keys: np.ndarray | None = None,
        progress: Progress = silent,
    ) -> np.ndarray:
        """Learn the codebooks and return int64 IDs `[items, levels + 1]`, which do not depend on the order of rows.

        Args:
            vectors: Content vectors `[items, width]`.
            behaviour: Item vectors of a model of the training split, if `needs_behaviour`.
            fields: Vectors of each text field, coarse to fine, if `needs_fields`.
            keys: A uint64 hash for each item, which orders items of equal content. Without it, row order does.
            progress: Told of levels or epochs done.

        Raises:
            TrieRecError: An array is missing or malformed, or the tokenizer collapsed.
        """
        items = self._features(vectors, behaviour, fields)
        if self.needs_behaviour and behaviour is None:
            raise TrieRecError(
                f"The {self.settings.method} tokenizer needs item vectors learned from the log. Pass them as behaviour."
            )
        distinct, copies = _distinct(items)
        count = min(len(distinct), self.settings.sample)
        sample = items[distinct[np.arange(count) * len(distinct) // count]]
        sizes, strength = [int(size) for size in self._quantizer.sizes(sample)], self.settings.whitening
        learned = {_WHITENING: fit_whitening(sample.vectors, strength)} if strength else {}
        fitted = self._quantizer.fit(whiten(sample, learned.get(_WHITENING)), sizes, progress)
        learned |= {name: np.asarray(array) for name, array in fitted.items()}
        prefixes = self._encode(items, distinct, learned, sizes, progress)[copies]
        refuse_collapse(prefixes[_distinct(Features(items.vectors))[0]], sizes, self.settings.method)
        codes = separate(prefixes, keys, items.vectors)

        self._learned, self._sizes, self._widths = learned, sizes, _widths(items)
        if sample.behaviour is not None:
            self._behaviour_map = _ridge(sample.vectors, sample.behaviour)
        return codes

    def extend(
        self,
        codes: np.ndarray,
        vectors: np.ndarray,
        *,
        behaviour: np.ndarray | None = None,
        fields: Sequence[np.ndarray] | None = None,
        keys: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return IDs `[new items, levels + 1]` that differ from each other and from the existing `codes`.

        The arrays describe the new items only, as in `fit`. Nothing is learned, so no existing ID moves. An item
        without events has no `behaviour`; leave it out and it is estimated from `vectors`.

        Raises:
            TrieRecError: The tokenizer is not fitted, or the arrays are not as wide as they were in `fit`.
        """
        self._require_fitted()
        if not len(vectors):
            return np.empty((0, len(self._sizes) + 1), np.int64)
        items = self._features(vectors, behaviour, fields)
        if self.needs_behaviour and behaviour is None and items.vectors.shape[1] == self._widths[0]:
            items = replace(items, behaviour=items.vectors @ self._behaviour_map[:-1] + self._behaviour_map[-1])
        if _widths(items) != self._widths:
            found, fitted = (", ".join(map(str, widths)) for widths in (_widths(items), self._widths))
            raise TrieRecError(
                f"The new items' vectors are {found} wide, but the tokenizer was fitted on {fitted}. "
                "Make them with the encoder that made the first ones."
            )
        distinct, copies = _distinct(items)
        prefixes = self._encode(items, distinct, self._learned, self._sizes, silent)[copies]
        return separate(prefixes, keys, items.vectors, taken=codes)

    def state(self) -> dict[str, torch.Tensor]:
        """Return all that `extend` needs, as tensors that safetensors can save."""
        self._require_fitted()
        arrays = {"sizes": np.array(self._sizes), "widths": np.array(self._widths)}
        if self.needs_behaviour:
            arrays["behaviour_map"] = self._behaviour_map
        arrays |= {_LEARNED + name: array for name, array in self._learned.items()}
        return {name: torch.from_numpy(array.copy(order="C")) for name, array in arrays.items()}

    @classmethod
    def from_state(cls, settings: TokenizerSettings | None, state: Mapping[str, torch.Tensor]) -> Self:
        """Rebuild a fitted tokenizer from the settings it had and the result of `state`.

        Raises:
            TrieRecError: The method is unknown, or the tensors are not a tokenizer's.
        """
        tokenizer = cls(settings)
        arrays = {name: tensor.numpy(force=True) for name, tensor in state.items()}
        try:
            tokenizer._sizes, tokenizer._widths = arrays["sizes"].tolist(), arrays["widths"].tolist()
            if tokenizer.needs_behaviour:
                tokenizer._behaviour_map = arrays["behaviour_map"]
        except KeyError as error:
            raise TrieRecError(
                f"The tokenizer's state lacks {error}. Pass the result of state() and the settings it had."
            ) from error
        tokenizer._learned = {name.removeprefix(_LEARNED): arrays[name] for name in arrays if name.startswith(_LEARNED)}
        return tokenizer

    def _require_fitted(self) -> None:
        if not self._sizes:
            raise TrieRecError("The tokenizer is not fitted. Call fit first.")

    def _features(
        self, vectors: np.ndarray, behaviour: np.ndarray | None, fields: Sequence[np.ndarray] | None
    ) -> Features:
        """Check the arrays that the method reads, and drop the others."""
        items = Features(as_vectors(vectors, "item vectors"))
        if self.needs_behaviour and behaviour is not None:
            items = replace(items, behaviour=as_vectors(behaviour, "behaviour vectors", len(items)))
        if not self.needs_fields:
            return items
        if fields is None or not len(fields):
            raise TrieRecError(
                f"The {self.settings.method} tokenizer needs vectors of each text field. "
                "Give a catalogue with text, or choose another tokenizer.method."
            )
        return replace(items, fields=[as_vectors(field, "field vectors", len(items)) for field in fields])

    def _encode(
        self, items: Features, rows: np.ndarray, learned: Learned, sizes: list[int], progress: Progress
    ) -> np.ndarray:
        chunks = []
        for start in range(0, len(rows), _ROWS_PER_CHUNK):
            chunk = whiten(items[rows[start : start + _ROWS_PER_CHUNK]], learned.get(_WHITENING))
            codes = as_codes(self._quantizer.encode(chunk, learned), f"codes from the {self.settings.method} quantizer")
            if codes.shape != (len(chunk), len(sizes)) or (codes >= sizes).any():
                raise TrieRecError(
                    f"The {self.settings.method} quantizer gave {len(chunk)} items codes of shape {codes.shape}, up to "
                    f"{codes.max(initial=0)}. Make encode return one row for each item, below its sizes {sizes}."
                )
            chunks.append(codes)
            progress("Assigning semantic IDs", start + len(chunk), len(rows))
        return np.concatenate(chunks)


def _distinct(items: Features) -> tuple[np.ndarray, np.ndarray]:
    """Return one row for each different item, in an order set by content, and every item's place among those."""
    _, rows, copies = np.unique(signature(*items.arrays()), return_index=True, return_inverse=True)
    return rows, copies


def _widths(items: Features) -> list[int]:
    return [array.shape[1] for array in items.arrays()]


def _ridge(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the weights of a ridge regression, with the intercept as their last row."""
    from sklearn.linear_model import Ridge

    penalty = float(inputs.var(axis=0, dtype=np.float64).sum()) or 1.0
    model = Ridge(alpha=penalty).fit(inputs.astype(np.float64), targets)
    return np.vstack([model.coef_.reshape(targets.shape[1], -1).T, model.intercept_]).astype(np.float32)
