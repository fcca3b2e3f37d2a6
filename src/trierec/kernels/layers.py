"""The layers of the compiled networks. A matrix is `[inputs + 1, outputs]`, with the bias as its last row."""

import math
from typing import NamedTuple

import numpy as np

from trierec.errors import TrieRecError
from trierec.jit import inner_kernel, inner_loop, kernel
from trierec.kernels.products import multiply

Arrays = dict[str, np.ndarray]

EPS = 1e-5


class Transformer(NamedTuple):
    """The layers of a dense scorer or a light generator. All but the first two arrays have an entry for each layer.

    Attributes:
        recency: The attention bias by distance, `[distances, heads]`.
        norm: The gain and the bias of the last LayerNorm, `[2, width]`. `norms` has each layer's two.
        queries: The scale of the scores is folded into it. `memory` makes the keys and the values.
    """

    recency: np.ndarray
    norm: np.ndarray
    norms: np.ndarray
    queries: np.ndarray
    memory: np.ndarray
    output: np.ndarray
    up: np.ndarray
    down: np.ndarray


def transformer(arrays: Arrays) -> Transformer:
    """Return the layers of a saved network."""
    count = sum(name.startswith("blocks.") and name.endswith(".up.bias") for name in arrays)
    blocks = [under(arrays, f"blocks.{number}.") for number in range(count)]
    inward, output, up, down = (
        np.array([matrix(each, name) for each in blocks]) for name in ("query_key_value", "output", "up", "down")
    )
    norms = np.array([[gains(each, "attention_norm"), gains(each, "feed_forward_norm")] for each in blocks])
    recency, width = np.array(arrays["recency"]), output.shape[2]
    queries = inward[:, :, :width] * np.float32((width // recency.shape[1]) ** -0.5)
    return Transformer(recency, gains(arrays, "norm"), norms, queries, inward[:, :, width:].copy(), output, up, down)


def check_finite(arrays: Arrays) -> None:
    """Refuse weights that are not finite, from which compiled code would make a list all the same."""
    if not all(np.isfinite([each.min(initial=0), each.max(initial=0)]).all() for each in arrays.values()):
        raise TrieRecError("The model recommends nothing: its weights are not finite. Train it again.")


def matrix(arrays: Arrays, name: str) -> np.ndarray:
    """Return a linear map of PyTorch's as a matrix."""
    weight = arrays[f"{name}.weight"]
    return np.ascontiguousarray(np.vstack([weight.T, arrays.get(f"{name}.bias", np.zeros(len(weight)))]), np.float32)


def gains(arrays: Arrays, name: str) -> np.ndarray:
    """Return the gain and the bias of a LayerNorm."""
    weight = arrays[f"{name}.weight"]
    return np.array([weight, arrays.get(f"{name}.bias", np.zeros(len(weight)))], np.float32)


def under(arrays: Arrays, prefix: str) -> Arrays:
    """Return the arrays whose names start with a prefix, without it."""
    return {name.removeprefix(prefix): each for name, each in arrays.items() if name.startswith(prefix)}


@inner_kernel
def exp(x: np.float32) -> np.float32:
    """Return e to a power up to 60, as the 64th power of a series. Unlike the C library's, a loop vectorises it."""
    y = max(x, np.float32(-60)) * np.float32(1 / 64)
    total = np.float32(1)
    for term in range(8, 0, -1):
        total = np.float32(1) + total * y * np.float32(1 / term)
    for _ in range(6):
        total *= total
    return total


@inner_loop
def log1p(x: np.float32) -> np.float32:
    """Return the logarithm of one more than a count, to a float32's precision of that sum. Most counts are zero."""
    return math.log(np.float32(1) + x) if x else x  # type: ignore[return-value]


@inner_kernel
def normed(x: np.ndarray, norm: np.ndarray) -> np.ndarray:
    """Return the LayerNorm of each row."""
    y, width = np.empty(x.shape, np.float32), x.shape[1]
    for row in range(len(x)):
        mean = variance = np.float32(0)
        for column in range(width):
            mean += x[row, column]
        mean /= np.float32(width)
        for column in range(width):
            variance += (x[row, column] - mean) * (x[row, column] - mean)
        scale = np.float32(1 / math.sqrt(variance / width + EPS))
        for column in range(width):
            y[row, column] = (x[row, column] - mean) * scale * norm[0, column] + norm[1, column]
    return y


@inner_kernel
def gelu(x: np.ndarray) -> None:
    """Apply GELU in place, with the error function of Abramowitz and Stegun's formula 7.1.26."""
    flat, one = x.reshape(-1), np.float32(1)
    for place in range(len(flat)):
        z = abs(flat[place]) * np.float32(0.70710678)
        t = one / (one + np.float32(0.3275911) * z)
        tail = np.float32(1.421413741) + t * (np.float32(-1.453152027) + t * np.float32(1.061405429))
        tail = t * (np.float32(0.254829592) + t * (np.float32(-0.284496736) + t * tail)) * exp(-z * z)
        flat[place] = max(flat[place], np.float32(0)) - np.float32(0.5) * abs(flat[place]) * tail


@inner_kernel
def linear(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Apply a matrix to each row."""
    y = np.empty((len(x), weights.shape[1]), np.float32)
    multiply(x, weights, y)
    return y


@inner_loop
def add(x: np.ndarray, y: np.ndarray) -> None:
    """Add `y` to `x`."""
    for row in range(len(x)):
        for column in range(x.shape[1]):
            x[row, column] += y[row, column]


@inner_kernel
def _attend(queries: np.ndarray, memory: np.ndarray, recency: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Attend backwards from the last tokens. `bias`, `[queries, keys, heads]`, is added to that by recency."""
    width, heads = queries.shape[1], recency.shape[1]
    size, read, weights = width // heads, np.empty(queries.shape, np.float32), np.empty(len(memory), np.float32)
    for row in range(len(queries)):
        own = len(memory) - len(queries) + row
        for head in range(heads):
            query, target, most, total = (
                queries[row, head * size :],
                read[row, head * size :],
                np.float32(-1e30),
                np.float32(0),
            )
            for key in range(own + 1):
                score, keys = recency[own - key, head] + bias[own, key, head], memory[key, head * size :]
                for column in range(size):
                    score += query[column] * keys[column]
                weights[key], most = score, max(most, score)
            for key in range(own + 1):
                weights[key] = exp(weights[key] - most)
                total += weights[key]
            for column in range(size):
                target[column] = 0
            for key in range(own + 1):
                weight, values = weights[key] / total, memory[key, width + head * size :]
                for column in range(size):
                    target[column] += weight * values[column]
    return read


@inner_kernel
def extend(network: Transformer, x: np.ndarray, bias: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every layer's keys and values with those of some further tokens, and the last one's state.

    Args:
        x: The tokens. They are overwritten.
        known: The keys and values of the earlier ones, `[layers, tokens, 2 * width]`.
    """
    layers, done, width = known.shape
    memory = np.empty((layers, done + len(x), width), np.float32)
    for layer in range(layers):
        for row in range(done):
            for column in range(width):
                memory[layer, row, column] = known[layer, row, column]
        inputs = normed(x, network.norms[layer, 0])
        multiply(inputs, network.memory[layer], memory[layer, done:])
        if layer == layers - 1:
            x, inputs = x[-1:], inputs[-1:]
        read = _attend(linear(inputs, network.queries[layer]), memory[layer], network.recency, bias)
        add(x, linear(read, network.output[layer]))
        inner = linear(normed(x, network.norms[layer, 1]), network.up[layer])
        gelu(inner)
        add(x, linear(inner, network.down[layer]))
    return memory, normed(x, network.norm)


def layer_norm(x: np.ndarray, norm: np.ndarray) -> np.ndarray:
    """Return the LayerNorm of each row, outside compiled code."""
    centred = x - x.mean(1, keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(1, keepdims=True) + np.float32(EPS)) * norm[0] + norm[1]


@kernel
def weigh(
    features: np.ndarray,
    chosen: np.ndarray,
    ranges: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    last: np.ndarray,
    direct: np.ndarray,
    relative: np.ndarray,
    unseen: np.ndarray,
) -> np.ndarray:
    """Return the weighting's output for each row of features, given the best of each among the `unseen` rows."""
    x, best = np.empty((len(features), len(chosen)), np.float32), np.full((1, len(chosen)), -2, np.float32)
    for row in range(len(x)):
        for column in range(len(chosen)):
            held = min(max(features[row, chosen[column]], ranges[0, column]), ranges[1, column])
            x[row, column] = (held - ranges[2, column]) / ranges[3, column]
        for column in range(len(chosen) if unseen[row] else 0):
            best[0, column] = max(best[0, column], x[row, column])
    inner, shift = linear(x, first), linear(best, relative)
    for row in range(len(x)):
        add(inner[row : row + 1], shift)
    factors = linear(_silu(linear(_silu(inner), second)), last)
    add(factors, linear(x, direct))
    return factors.reshape(-1)


@inner_kernel
def _silu(x: np.ndarray) -> np.ndarray:
    flat = x.reshape(-1)
    for place in range(len(flat)):
        flat[place] /= np.float32(1) + exp(min(-flat[place], np.float32(60)))
    return x
