"""The page with a verdict on each of the paper's claims."""

import pandas as pd

from trierec.reproduce import paper
from trierec.reproduce.claims import CLAIMS
from trierec.reproduce.documents import Table, markdown_table
from trierec.reproduce.figure import costs
from trierec.reproduce.summary import Summary
from trierec.reproduce.verdicts import ALL, FAILS, HOLDS, OPEN

MOST_OVERHEAD = 0.1
"""The paper says that TrieRec costs less than this."""

_METHOD = f"""\
Each line is a claim of {paper.CREDIT}. A figure is the relative lead that the claim is about, in NDCG@10 unless the \
claim names other metrics, with half the width of its 95% interval. Both rows of a pair are measured on the same users \
and with the same seeds. The interval covers the choice of users and, where both rows have several seeds, the seeds too.

A claim **{HOLDS}** if the interval of the mean over the data sets lies on its side. It **{FAILS}** if that interval \
lies on the other side, or if the claim is that one row leads and a data set clearly shows the opposite. Otherwise the \
rows **{OPEN}**. The column Paper has the paper's own lead on the same data sets and pairs of rows. `verdicts.csv` \
also counts the pairs and seeds behind each figure, and [the tables](results.md) say how the rows were run."""

_TITLES = {"seen_kept": "With seen items kept, as in the paper", "seen_dropped": "With seen items dropped"}


def write(summary: Summary, verdicts: pd.DataFrame, plot: str | None) -> str:
    """Return the page in Markdown."""
    blocks = ["# The paper's claims", _METHOD]
    if sentences(verdicts):
        blocks.append("The first lines of each table are about your own rows, which are judged in the same way.")
    if verdicts.empty:
        blocks.append("No claim has runs of both of its rows yet.")
    elif waiting := [claim.text for claim in CLAIMS if claim.text not in set(verdicts["claim"])]:
        blocks += ["These claims have no runs of both of their rows yet.", "\n".join(f"- {each}" for each in waiting)]
    for protocol, lines in verdicts.groupby("protocol", sort=False):
        blocks += markdown_table(_table(_TITLES[str(protocol)], lines))
    if not (overheads := costs(summary)).empty:
        training, latency = (overheads["encoded"] / overheads["plain"] - 1).mean()[["training", "latency"]]
        verdict = HOLDS if max(training, latency) < MOST_OVERHEAD else FAILS
        blocks += [
            "## Cost",
            f"The claim that TrieRec costs less than {MOST_OVERHEAD:.0%} more **{verdict}**. On average over the pairs "
            f"in [Figure 3](figure-3.png), it changes training time by {training:+.0%} and latency by {latency:+.0%}.",
        ]
    if plot:
        blocks += ["## Our cells against the paper's", f"![NDCG@10 here against NDCG@10 in the paper]({plot})"]
    return "\n\n".join(blocks) + "\n"


def sentences(verdicts: pd.DataFrame) -> list[str]:
    """Return a sentence for each verdict on a row of one's own."""
    own = verdicts[(verdicts["dataset"] == ALL) & ~verdicts["claim"].isin([claim.text for claim in CLAIMS])]
    return [
        f"{each.claim}, {_TITLES[each.protocol].partition(',')[0].lower()}: {each.verdict} "
        f"({each.lead:+.1%} in NDCG@10, 95% interval {each.low:+.1%} to {each.high:+.1%})."
        for each in own.itertuples()
    ]


def _table(title: str, lines: pd.DataFrame) -> Table:
    datasets = sorted(set(lines["dataset"]) - {ALL}, key=lambda each: ((*paper.DATA_SETS, each).index(each), each))
    rows = [["Claim", *datasets, "Mean", "Paper", "Verdict"]]
    for claim, own in lines.groupby("claim", sort=False):
        leads = {each.dataset: f"{each.lead:+.1%} ± {100 * (each.high - each.lead):.1f}" for each in own.itertuples()}
        whole = own.iloc[-1]
        published = "" if pd.isna(whole["paper"]) else f"{whole['paper']:+.1%}"
        rows.append([str(claim), *(leads.get(each, "") for each in [*datasets, ALL]), published, whole["verdict"]])
    return Table(title, rows)
