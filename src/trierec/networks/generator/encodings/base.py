"""The places at which a position encoding can act on the generator."""

from dataclasses import dataclass

from torch import Tensor, nn

from trierec.config.settings import ModelSettings


@dataclass(frozen=True)
class Slots:
    """What is known about the items that the encoder reads. Padding and a user's token look like item 0.

    Attributes:
        codes: The semantic IDs, `[batch, slots, levels]`.
        nodes: The number of the trie's node at which each token stands, `[batch, slots, levels]`. Numbers count from
            0, leave out the root, and stay the same when items are added.
        times: Seconds since the window's first event, `[batch, slots]`. The target's time is never known.
        positions: As for `Encoding.encoder_input`.
        shared: As for `Encoding.attention_bias`.
    """

    codes: Tensor
    nodes: Tensor
    times: Tensor
    positions: Tensor
    shared: Tensor


class Encoding(nn.Module):
    """A position encoding. Override the hooks that you need; the others change nothing.

    No hook may let a slot read another slot, since a row holds later items and other users.

    Args:
        settings: The generator's sizes.
        levels: The codes in a semantic ID.
    """

    def __init__(self, settings: ModelSettings, levels: int) -> None:
        super().__init__()
        self.levels = levels

    def grow(self, nodes: int) -> None:
        """Make room for this many nodes. It is called when the generator is built, and whenever items are added."""

    def history_input(self, tokens: Tensor, slots: Slots) -> Tensor:
        """`encoder_input` for an encoding that reads nodes or times."""
        return self.encoder_input(tokens, slots.positions)

    def history_bias(self, slots: Slots) -> Tensor | None:
        """`attention_bias` for an encoding that reads nodes or times."""
        return self.attention_bias(slots.shared)

    def encoder_input(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Change the history's embeddings, `[batch, slots, levels, width]`.

        `positions`, `[batch, slots]`, counts items from the newest when attention is bidirectional. When it is causal
        the newest differs for each target, so it counts from the start of the window.
        """
        return tokens

    def decoder_input(self, tokens: Tensor) -> Tensor:
        """Change the start token and the codes so far, `[batch, targets, steps, width]`. None may read a later one."""
        return tokens

    def attention_bias(self, shared: Tensor) -> Tensor | None:
        """Bias the encoder's attention.

        Args:
            shared: The length of each pair of items' common prefix, `[batch, slots, slots]`.

        Returns:
            What broadcasts to `[batch, slots, slots, heads, query level, key level]`.
        """
        return None

    def cross_attention_bias(self, shared: Tensor, steps: slice) -> Tensor | None:
        """Bias cross-attention at some steps of the decoder. Step `s` may use `shared` only up to `s`.

        Args:
            shared: The length of each target's common prefix with each history item, `[batch, targets, slots]`.
            steps: The steps being decoded.

        Returns:
            What broadcasts to `[batch, targets, slots, heads, steps, key level]`.
        """
        return None

    def rotate(self, vectors: Tensor, positions: Tensor) -> Tensor:
        """Turn the encoder's queries or keys, `[batch, slots, levels, heads, head width]`.

        `positions`, `[batch, slots]`, counts items from the start of the window.
        """
        return vectors
