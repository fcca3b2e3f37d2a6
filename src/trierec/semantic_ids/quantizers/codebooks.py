"""Codebook arithmetic that the quantizers share."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from trierec.progress import Progress, silent
from trierec.semantic_ids.quantizers.base import Learned

_DISTANCES_PER_CHUNK = 2**21
_SEEDING_POINTS_PER_CODE = 8


def scaling(vectors: np.ndarray) -> Learned:
    """Return the mean, and the one scale that gives the average dimension unit variance and so keeps neighbours."""
    scale = np.sqrt(vectors.var(axis=0, dtype=np.float64).mean()) or 1.0
    return {"mean": vectors.mean(axis=0, dtype=np.float64).astype(np.float32), "scale": np.array([scale], np.float32)}


def standardise(vectors: np.ndarray, learned: Learned) -> np.ndarray:
    """Apply the result of `scaling`."""
    return (vectors - learned["mean"]) / learned["scale"]


def nearest(points: np.ndarray, codebook: np.ndarray) -> np.ndarray:
    """Return the number of the code nearest to each point."""
    half_norms = np.square(codebook).sum(axis=1) / 2
    step = max(1, _DISTANCES_PER_CHUNK // len(codebook))
    parts = (points[start : start + step] for start in range(0, len(points), step))
    return np.concatenate([(part @ codebook.T - half_norms).argmax(axis=1) for part in parts])


def residual_codes(points: np.ndarray, codebooks: Iterable[np.ndarray]) -> np.ndarray:
    """Return codes `[points, levels]`: at each level, the one nearest to what the earlier levels left."""
    codes = []
    for codebook in codebooks:
        codes.append(nearest(points, codebook))
        points = points - codebook[codes[-1]]
    return np.column_stack(codes)


def kmeans(points: np.ndarray, size: int, iterations: int, random: np.random.Generator) -> np.ndarray:
    """Return `size` centres, from whichever of two starts fits better after one round.

    One start is k-means++. Among high-dimensional residuals its seeds often attract no point but themselves, since
    every point is nearer to the seed of least length. The other start gives the same seeds one length.
    """
    from sklearn.cluster import KMeans, kmeans_plusplus
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.preprocessing import normalize
    from threadpoolctl import threadpool_limits

    # On all the points, k-means++ would take several times longer than the rounds that follow it.
    few = points[random.permutation(len(points))[: _SEEDING_POINTS_PER_CODE * size]].astype(np.float64)
    seeds, _ = kmeans_plusplus(few, size, random_state=int(random.integers(2**31)))
    mean = few.mean(axis=0)
    starts = seeds, mean + normalize(seeds - mean) * few.std(axis=0).mean()
    # Threads add their sums in the order they finish, which would change the result from run to run.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        trials = [KMeans(size, init=start, n_init=1, max_iter=1, random_state=0).fit(points) for start in starts]
        best = min(trials, key=lambda trial: trial.inertia_).cluster_centers_
        centres = KMeans(size, init=best, n_init=1, max_iter=iterations, random_state=0).fit(points).cluster_centers_
    return revive(points, centres)


def residual_kmeans(
    points: np.ndarray, sizes: Sequence[int], iterations: int, random: np.random.Generator, progress: Progress = silent
) -> np.ndarray:
    """Return codebooks `[levels, codes, width]`, each fitted by k-means to what the earlier levels left."""
    codebooks: list[np.ndarray] = []
    progress("Fitting codebooks", 0, len(sizes))
    for size in sizes:
        codebook = kmeans(points, size, iterations, random)
        points = points - codebook[nearest(points, codebook)]
        codebooks.append(codebook)
        progress("Fitting codebooks", len(codebooks), len(sizes))
    return np.stack(codebooks)


def revive(points: np.ndarray, codebook: np.ndarray) -> np.ndarray:
    """Return the codebook with each code that no point chooses moved to where the error is greatest.

    A dead code goes onto the worst-fitted point of the code with the most error in all, which splits that cluster.
    """
    codes = nearest(points, codebook)
    dead = np.flatnonzero(np.bincount(codes, minlength=len(codebook)) == 0)
    codebook = codebook.copy()
    errors = np.square(points - codebook[codes]).sum(axis=1)
    for code in dead:
        members = np.flatnonzero(codes == np.bincount(codes, errors).argmax())
        if not errors[members].any():
            break
        codebook[code] = points[members[errors[members].argmax()]]
        distances = np.square(points[members] - codebook[code]).sum(axis=1)
        closer = distances < errors[members]
        codes[members[closer]], errors[members[closer]] = code, distances[closer]
    return codebook
