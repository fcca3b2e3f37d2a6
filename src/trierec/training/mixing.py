"""Choosing the weights of a fused model's parts on validation."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from trierec.data.splits import Queries
from trierec.ranking.fusion import union
from trierec.ranking.weighted_sum import WeightedSum
from trierec.scorers.filters import Filter, blocking

KEPT_SHARE = 0.3
"""A model that drops seen items can be asked to keep them, so that protocol has this share in the choice."""


@torch.inference_mode()
def choose_weights(ensemble: WeightedSum, queries: Queries, k: int, exclude_seen: bool) -> dict[str, float]:
    """Return the non-negative weights under which the held-out items are likeliest among the proposed ones."""
    shares = {True: 1 - KEPT_SHARE, False: KEPT_SHARE} if exclude_seen else {False: 1.0}
    scores, targets = [], []
    for rows in ensemble.chunks(queries.histories, k):
        batch = queries.take(rows)
        filters = [blocking(batch.histories, ensemble.device) if each else Filter() for each in shares]
        states = ensemble.encode(batch.histories)
        proposers = {name: state for name, state in states.items() if not ensemble.scorers[name].needs_content}
        for share, own in zip(shares.values(), ensemble.propose(proposers, k, filters), strict=True):
            items, mask = union(list(own.values()))
            parts = torch.stack([each.score(states[name], items) for name, each in ensemble.scorers.items()], -1)
            arrays = (each.cpu().numpy() for each in (items, mask, parts))
            for row, (own, real, values) in enumerate(zip(*arrays, strict=True)):
                if (hit := np.isin(own[real], batch.targets[row])).any():
                    scores.append(values[real])
                    targets.append(share * hit / hit.sum())
    if not targets:
        return ensemble.weights
    width, start = max(map(len, targets)), np.array(list(ensemble.weights.values()))
    features = np.stack([np.pad(each, ((0, width - len(each)), (0, 0))) for each in scores]).astype(np.float64)
    offsets = np.where(np.arange(width) < np.array([len(each) for each in targets])[:, None], 0, -np.inf)
    wanted = np.stack([np.pad(each, (0, width - len(each))) for each in targets])
    counts = wanted.sum(1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # The pull towards the first weights matters only when there are few validation users.
        logits, pull = features @ weights, 20 * (weights - start)
        value = counts @ logsumexp(logits + offsets, axis=1) - (wanted * logits).sum() + pull @ (weights - start) / 2
        errors = counts[:, None] * softmax(logits + offsets, axis=1) - wanted
        return value, np.einsum("uc,ucp->p", errors, features) + pull

    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(1e-3, None)] * len(start))
    return dict(zip(ensemble.weights, found.x.round(4).tolist(), strict=True))
