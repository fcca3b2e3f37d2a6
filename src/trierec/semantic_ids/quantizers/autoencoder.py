"""The layers and the training loop that the quantised autoencoders share."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trierec.config.tokenizer import TokenizerSettings
from trierec.devices import uses_bfloat16
from trierec.errors import TrieRecError
from trierec.linear import linear
from trierec.progress import Progress
from trierec.semantic_ids.quantizers.base import Learned

_PLAIN_SHARE = 0.1
_EPOCHS_PER_REVIVAL = 3
# Adam moves a weight by about the rate at each step. A code is far larger than a weight, and would trail its points.
_CODEBOOK_RATE_FACTOR = 10


class Perceptron(nn.Module):
    """Linear layers with ReLU between them, initialised from the caller's generator.

    Attributes:
        coarse: Whether passes that take a gradient are in bfloat16. Their results are float32 all the same.
    """

    coarse = False

    def __init__(self, widths: Sequence[int], random: np.random.Generator) -> None:
        super().__init__()
        self.weights = nn.ParameterList(
            torch.from_numpy(random.standard_normal((wide, narrow), np.float32) * math.sqrt(2 / (wide + narrow)))
            for wide, narrow in pairwise(widths)
        )
        self.biases = nn.ParameterList(torch.zeros(width) for width in widths[1:])

    def forward(self, values: Tensor) -> Tensor:
        with torch.autocast(values.device.type, torch.bfloat16, self.coarse and torch.is_grad_enabled()):
            for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
                values = linear(values.relu() if layer else values, weight.T, bias)
        return values.float()

    def export(self, name: str) -> Learned:
        """Return the layers as arrays for `apply_perceptron`."""
        return {f"{name}.{key}": value.numpy(force=True) for key, value in self.named_parameters()}


def apply_perceptron(values: np.ndarray, learned: Learned, name: str) -> np.ndarray:
    """Run the `Perceptron` that was exported under `name`."""
    for layer in range(sum(key.startswith(f"{name}.weights.") for key in learned)):
        values = np.maximum(values, 0) if layer else values
        values = values @ learned[f"{name}.weights.{layer}"] + learned[f"{name}.biases.{layer}"]
    return values


def choose(points: Tensor, codebook: Tensor, commitment: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return each point's nearest code, that code's vector, and the loss that draws the two together."""
    with torch.no_grad():
        codes = torch.addmm(codebook.square().sum(1) / -2, points, codebook.T).argmax(1)
    chosen = functional.embedding(codes, codebook)
    return codes, chosen, squared_error(points.detach(), chosen) + commitment * squared_error(points, chosen.detach())


def squared_error(first: Tensor, second: Tensor) -> Tensor:
    """Return the squared distance between matching rows, summed over dimensions and averaged over rows."""
    return functional.mse_loss(first, second, reduction="sum") / len(first)


def straight_through(latent: Tensor, quantised: Tensor) -> Tensor:
    """Return the value of `quantised` with the gradient of `latent`."""
    return latent + (quantised - latent).detach()


class Autoencoder(nn.Module):
    """A network with codebooks, which holds the items it is trained on."""

    def __init__(self, sizes: Sequence[int], settings: TokenizerSettings, random: np.random.Generator) -> None:
        super().__init__()
        self.settings = settings
        self.random = random
        self.codebooks = nn.ParameterList(torch.zeros(size, settings.code_width) for size in sizes)

    def halves(self, width: int) -> tuple[Perceptron, Perceptron]:
        """Return a new encoder for vectors of this width, and the decoder that mirrors it."""
        widths = [width, *self.settings.hidden, self.settings.code_width]
        return Perceptron(widths, self.random), Perceptron(widths[::-1], self.random)

    def loss(self, rows: Tensor, quantise: bool) -> Tensor:
        """Return the loss on these items. Without `quantise`, the decoder reads the encoder's own output."""
        raise NotImplementedError

    def place_codes(self, fresh: bool) -> None:
        """Fit every codebook by k-means if `fresh`, and otherwise move only the codes that no item chooses."""
        raise NotImplementedError

    def count_paths(self) -> int:
        """Return how many different semantic IDs the items would get now."""
        raise NotImplementedError

    def start_epoch(self) -> None:
        """Prepare for an epoch with quantisation."""

    @torch.no_grad()
    def latents(self, encoder: Perceptron, inputs: Tensor) -> np.ndarray:
        """Return the encoder's output for all of `inputs`."""
        latents = torch.cat([encoder(part) for part in inputs.split(4096)])
        _require_finite(latents.square().sum(), self.settings)
        return latents.numpy(force=True)


@torch.enable_grad()
def train(network: Autoencoder, count: int, device: str, progress: Progress) -> None:
    """Train on `count` items: briefly as a plain autoencoder, so that k-means has something to cluster, then quantised.

    Raises:
        TrieRecError: The loss stopped being finite.
    """
    settings = network.settings
    for half in network.to(device).children():
        if isinstance(half, Perceptron):
            half.coarse = uses_bfloat16("auto", torch.device(device))
    layers = [weight for name, weight in network.named_parameters() if not name.startswith("codebooks.")]
    optimizer = torch.optim.Adam(layers, settings.learning_rate, fused=True)
    optimizer.add_param_group({"params": list(network.codebooks), "lr": settings.learning_rate * _CODEBOOK_RATE_FACTOR})
    batches = math.ceil(count / settings.batch_size)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, settings.epochs * batches)
    plain_epochs = int(settings.epochs * _PLAIN_SHARE)
    most_paths, best = 0, {}

    for epoch in range(settings.epochs):
        progress("Training the tokenizer", epoch, settings.epochs)
        quantise = epoch >= plain_epochs
        if quantise:
            if (epoch - plain_epochs) % _EPOCHS_PER_REVIVAL == 0:
                network.place_codes(fresh=epoch == plain_epochs)
            network.start_epoch()
        for rows in torch.as_tensor(network.random.permutation(count), device=device).tensor_split(batches):
            loss = network.loss(rows, quantise)
            _require_finite(loss, settings)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        if quantise and settings.fewest_collisions and (paths := network.count_paths()) >= most_paths:
            most_paths, best = paths, {name: each.detach().clone() for name, each in network.named_parameters()}
    network.load_state_dict(best, strict=False)
    network.place_codes(fresh=False)
    progress("Training the tokenizer", settings.epochs, settings.epochs)


def _require_finite(value: Tensor, settings: TokenizerSettings) -> None:
    if not value.isfinite():
        raise TrieRecError(
            f"Training the {settings.method} tokenizer diverged. "
            f"Lower tokenizer.learning_rate from {settings.learning_rate:g}, or use tokenizer.method kmeans."
        )
