"""Time training and decoding at the paper's size, beside transformers' T5.

    python benchmarks/speed.py DATA/beauty

The folder holds `interactions.parquet` and `letter_semantic_ids.parquet`, of which three levels are used, with a
collision code. Run it on an idle machine. Every figure is a median over rounds in which the contenders take turns.

T5 is trained as Cornac and LETTER train it, on one padded example per target. It gets our optimizer, our batch size,
a vocabulary of the codes alone and no end token. Neither side has a user token. A step includes making the batch,
clipping and the update.

Decoding is untrained. T5 decodes in float32, with the faster of two batch sizes, in two ways: as usual, with users in
their own order and each batch padded to its longest history; and with users sorted by length, as ours are.
"""

import argparse
import json
import os
import platform
import resource
import statistics
import time
from collections import defaultdict
from importlib.metadata import version
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import nn
from transformers import T5Config, T5ForConditionalGeneration

from trierec.config.presets import resolve
from trierec.data.dataset import hashes
from trierec.data.sequences import Sequences
from trierec.devices import pick_device, uses_bfloat16
from trierec.evaluation.ranking import top_items
from trierec.memory import keep_freed_memory
from trierec.networks.generator.network import Generator
from trierec.ranking.ensemble import Ensemble
from trierec.ranking.query import FUSED
from trierec.scorers.base import Catalogue
from trierec.scorers.batch import Batch
from trierec.semantic_ids.collisions import separate
from trierec.training.batching import Batcher
from trierec.training.inputs import read_first_log, split_log
from trierec.training.steps import Stepper

RESULTS = Path(__file__).parent / "results" / "speed.json"
FORMS = ("causal", "bidirectional")
T5_BATCHES = (8, 32)
PACKED_STEPS = 10
"""Steps in one turn of the item-causal form, whose steps are too short to time singly."""


class ReferenceT5(nn.Module):
    """transformers' T5 with the sizes and tokens of one of our generators."""

    packed = False

    def __init__(self, like):
        super().__init__()
        size, end = like.settings, like.embedding.num_embeddings
        config = T5Config(
            vocab_size=end + 1,
            d_model=size.width,
            d_kv=size.head_width,
            d_ff=size.feed_forward,
            num_heads=size.heads,
            num_layers=size.encoder_layers,
            num_decoder_layers=size.decoder_layers,
            dropout_rate=size.dropout,
            decoder_start_token_id=0,
            eos_token_id=end,
        )
        self.t5, self.history, self.levels = T5ForConditionalGeneration(config), like.history, like.levels
        self.register_buffer("tokens", like.trie.codes + like.offsets)
        self.item_of = {tuple(path): item for item, path in enumerate(self.tokens.tolist())}
        following = defaultdict(set)
        for path in self.item_of:
            for level, token in enumerate(path):
                following[0, *path[:level]].add(token)
        self.following = {prefix: sorted(tokens) for prefix, tokens in following.items()}

    def inputs(self, batch):
        real = (batch.windows >= 0).repeat_interleave(self.levels, 1)
        return {"input_ids": self.tokens[batch.items].flatten(1) * real, "attention_mask": real.long()}

    def forward(self, batch):
        return self.t5(**self.inputs(batch), labels=self.tokens[batch.targets[:, -1]], use_cache=False).loss

    @torch.inference_mode()
    def top_items(self, histories, beam, batch_size, by_length):
        order, items = np.argsort(histories.lengths) if by_length else np.arange(len(histories)), []
        for start in range(0, len(order), batch_size):
            batch = Batch.of(histories.take(order[start : start + batch_size]), self.history).to(self.tokens.device)
            paths = self.t5.generate(
                **self.inputs(batch),
                num_beams=beam,
                num_return_sequences=beam,
                max_new_tokens=self.levels,
                prefix_allowed_tokens_fn=lambda _, prefix: self.following[tuple(prefix.tolist())],
            )
            items += [self.item_of[tuple(path)] for path in paths[:, 1:].tolist()]
        return np.reshape(items, (-1, beam))


class Bench:
    """The data, and turns: functions that do some work and return how many targets or users it served."""

    def __init__(self, args):
        self.device, self.users = pick_device(args.device), args.users
        self.precisions = ["float32", "bfloat16"] if uses_bfloat16("auto", self.device) else ["float32"]
        training = {"optimizer": "adamw", "learning_rate": 1e-3, "batch_targets": args.batch_targets}
        self.settings = resolve("paper", None, {"training": training, "data.keep_last": None})
        ids = args.folder / "letter_semantic_ids.parquet"
        log = read_first_log(args.folder / "interactions.parquet", None, self.settings)
        dataset, content = split_log(log, None, ids, self.settings, 0)
        self.split, self.codes = dataset.split, separate(content.codes[:, :3], hashes(dataset.items["item_id"]))

    def generator(self, form, method="tiger+trierec", history=20):
        settings = resolve("paper", method, {"model.history_attention": form, "model.history": history})
        facts = Catalogue(np.bincount(self.split.training.items, minlength=len(self.codes)))
        return Generator(settings.model, facts, self.codes).to(self.device)

    def t5(self):
        return ReferenceT5(self.generator("bidirectional", "tiger")).to(self.device)

    def training(self, model, precision, sequences=None, losses=None):
        settings = self.settings.training.model_copy(update={"precision": precision})
        batcher = Batcher(sequences or self.split.training, model.history, settings.batch_targets, model.packed)
        stepper, steps, losses = Stepper(model.train(), settings), count(), [] if losses is None else losses

        def turn():
            targets = 0
            for _ in range(PACKED_STEPS if model.packed else 1):
                batch = batcher.batch(next(steps))
                losses.append(stepper(batch, settings.learning_rate))
                targets += int((batch.targets >= 0).sum())
            assert np.isfinite(losses).all()
            return targets

        return turn

    def decoding(self, generator, precision):
        search = self.settings.search.model_copy(update={"precision": precision})
        ensemble = Ensemble(self.settings.model_copy(update={"search": search}), {"": generator.eval()})
        histories = self.split.test.sample(self.users).histories
        return lambda: len(top_items(ensemble, histories, [False])[False][FUSED])

    def t5_decoding(self, batch_size, by_length):
        t5, histories = self.t5().eval(), self.split.test.sample(max(self.users // 8, 1)).histories
        return lambda: len(t5.top_items(histories, self.settings.search.beam, batch_size, by_length))


def race(turns, rounds):
    """Return each contender's rate in every round, after one round to warm up."""
    rates = defaultdict(list)
    for number in range(rounds + 1):
        for name in list(turns)[:: -1 if number % 2 else 1]:
            start = time.perf_counter()
            served = turns[name]()
            rates[name].append(served / (time.perf_counter() - start))
    return {name: each[1:] for name, each in rates.items()}


def medians(rates):
    return {name: round(statistics.median(each), 1) for name, each in rates.items()}


def ratio(rates, ours, theirs):
    """Return the median over rounds, so that a slow spell of the machine hits both sides."""
    return round(statistics.median(np.divide(rates[ours], rates[theirs]).tolist()), 3)


def training(bench, rounds):
    precisions, fastest, turns = bench.precisions, bench.precisions[-1], {}
    for precision in precisions:
        turns[f"t5 {precision}"] = bench.training(bench.t5(), precision)
    for form in FORMS:
        for precision in precisions:
            turns[f"{form} {precision}"] = bench.training(bench.generator(form), precision)
        turns[f"{form} {fastest} without TAE and TRE"] = bench.training(bench.generator(form, "tiger"), fastest)
    rates = race(turns, rounds)
    return {
        "targets_a_second": medians(rates),
        "times_t5_in_float32": {form: ratio(rates, f"{form} {fastest}", "t5 float32") for form in FORMS},
        "times_t5_at_equal_precision": {
            f"{form} {each}": ratio(rates, f"{form} {each}", f"t5 {each}") for form in FORMS for each in precisions
        },
        "step_time_with_tae_and_tre_over_without": {
            form: ratio(rates, f"{form} {fastest} without TAE and TRE", f"{form} {fastest}") for form in FORMS
        },
        "rounds": {name: np.round(each, 1).tolist() for name, each in rates.items()},
    }


def decoding(bench, rounds):
    rivals = {
        way: {f"t5 {way}, in batches of {size}": bench.t5_decoding(size, way == "sorted") for size in T5_BATCHES}
        for way in ("as usual", "sorted")
    }
    ours = {
        f"{form} {each}": bench.decoding(bench.generator(form), each) for form in FORMS for each in bench.precisions
    }
    rates = race(rivals["as usual"] | rivals["sorted"] | ours, rounds)
    faster = {way: max(turns, key=medians(rates).get) for way, turns in rivals.items()}
    return {
        "users_a_second": medians(rates),
        **{f"times_t5 {way}": {name: ratio(rates, name, rival) for name in ours} for way, rival in faster.items()},
        "rounds": {name: np.round(each, 1).tolist() for name, each in rates.items()},
    }


def long_history(bench, rounds):
    """Few users have 200 events, so the log's events are joined and cut into runs of that length."""
    items, losses = bench.split.training.items, []
    runs = Sequences.of(items[: len(items) // 201 * 201].reshape(-1, 201))
    turn = bench.training(bench.generator("causal", history=200), "auto", runs, losses)
    return {
        "targets_a_second": medians(race({"causal": turn}, min(rounds, 2))),
        "steps": len(losses),
        "first_loss": round(losses[0], 2),
        "last_loss": round(losses[-1], 2),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


# The long history goes first, so that the process's peak memory is its own.
PARTS = {"history-200": long_history, "training": training, "decoding": decoding}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch-targets", type=int, default=256)
    parser.add_argument("--users", type=int, default=1024, help="decoded in a turn; T5 gets an eighth as many")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=RESULTS, help="a JSON file, whose other parts are kept")
    args = parser.parse_args()

    keep_freed_memory()
    torch.manual_seed(0)
    bench = Bench(args)
    setup = {
        "data": args.folder.resolve().name,
        "batch_targets": args.batch_targets,
        "processor": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "device": torch.cuda.get_device_name(bench.device) if bench.device.type == "cuda" else "cpu",
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "versions": {name: version(name) for name in ("torch", "transformers")},
    }
    for name in filter(args.parts.__contains__, PARTS):
        result = PARTS[name](bench, args.rounds)
        print(name, json.dumps({key: value for key, value in result.items() if key != "rounds"}, indent=2), flush=True)
        results = json.loads(args.out.read_text()) if args.out.exists() else {}
        args.out.write_text(json.dumps(results | {name: result | {"setup": setup}}, indent=2) + "\n")


if __name__ == "__main__":
    main()
