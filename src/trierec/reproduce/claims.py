"""What the paper claims about accuracy, as pairs of rows that its tables compare."""

from dataclasses import dataclass, field

from trierec.reproduce.paper import BACKBONES, METRICS, REFERENCE, label


@dataclass(frozen=True)
class Claim:
    """The first row of each pair leads the second, on average over the pairs.

    Attributes:
        weights: The lead is the sum of the relative gains in these metrics, each times its weight.
        least: The lead that is claimed to be passed.
    """

    text: str
    pairs: list[tuple[str, str]]
    weights: dict[str, float] = field(default_factory=lambda: {"ndcg@10": 1.0})
    least: float = 0.0


_GAINS = [(f"{each}+trierec", each) for each in BACKBONES]
_RIVALS = {"hit": "HiT", "hirope": "HiRoPE", "discrec": "DiscRec", "layerpe": "LayerPE"}
_ABLATIONS = {
    "without-tae": "Removing TAE hurts",
    "without-tre": "Removing TRE hurts",
    "tae-blocked": "TAE needs to mix features",
    "tae-prefix": "TAE beats a sum along the path",
    "tre-without-lca": "TRE needs the ancestor's depth",
    "tre-without-delta": "TRE needs the two distances",
}

CLAIMS = [
    *(Claim(f"TrieRec improves {label(plain)}", [(encoded, plain)]) for encoded, plain in _GAINS),
    Claim("Its mean gain in the four metrics reaches 8.83%", _GAINS, dict.fromkeys(METRICS, 0.25), 0.0883),
    Claim("It gains more in Recall@5 than in Recall@10", _GAINS, {"recall@5": 1.0, "recall@10": -1.0}),
    *(
        Claim(f"TrieRec beats {name}", [(encoded, f"{plain}+{rival}") for encoded, plain in _GAINS])
        for rival, name in _RIVALS.items()
    ),
    *(Claim(f"LETTER with TrieRec beats {label(each)}", [(REFERENCE, each)]) for each in ("cofirec", "seater", "hstu")),
    *(
        Claim(f"The three backbones beat {label(each)}", [(backbone, each) for backbone in BACKBONES])
        for each in ("caser", "gru4rec", "sasrec", "bert4rec")
    ),
    *(Claim(text, [(REFERENCE, row)]) for row, text in _ABLATIONS.items()),
    Claim("A sum along the path is worse than plain LETTER", [("letter", "tae-prefix")]),
]


def claims_for(model: str, backbone: str) -> list[Claim]:
    """Return the claims that a row of one's own leads its backbone, and the backbone with TrieRec."""
    claims = [Claim(f"{model} beats its backbone {label(backbone)}", [(model, backbone)])]
    if backbone in BACKBONES:
        claims.append(Claim(f"{model} beats {label(backbone)} with TrieRec", [(model, f"{backbone}+trierec")]))
    return claims
