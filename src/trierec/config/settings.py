"""Every setting, declared once with its meaning."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from trierec.config.data import DataSettings
from trierec.config.evidence import ColdStartSettings, CountingSettings, EvidenceSettings
from trierec.config.section import Section
from trierec.config.tokenizer import TextSettings, TokenizerSettings
from trierec.config.updates import LiveSettings, UpdateSettings

TrieSource = Literal["content", "behaviour", "auto"]

TRE_GAIN = 4.0
"""The default of `model.tre_gain`."""


class ModelSettings(Section):
    """The generator. The light one takes its sizes, its layers' dropout and its learning rate from `dense`."""

    light: bool = False
    """Continue the teacher's network with a trie, in place of training a T5. It needs item_vectors and child_softmax,
    and gives way to the T5 if you ask for other encodings, losses, user tokens or bidirectional attention."""

    width: PositiveInt = 96
    """T5: the width of token embeddings and hidden states."""

    heads: PositiveInt = 3
    """T5: attention heads in a layer."""

    head_width: PositiveInt = 32
    """T5: the width of one head."""

    feed_forward: PositiveInt = 256
    """T5: the inner width of a feed-forward layer."""

    encoder_layers: PositiveInt = 2
    """T5: layers that read the history."""

    decoder_layers: PositiveInt = 1
    """T5: layers that write the next semantic ID."""

    dropout: float = Field(default=0.05, ge=0, le=0.9)
    """Dropout on the T5's embeddings and layers' outputs, or in the light generator's MLP for the nodes."""

    inner_dropout: float = Field(default=0.0, ge=0, le=0.9)
    """T5: dropout on attention weights and inside feed-forward layers."""

    history: int | None = Field(default=20, ge=1, le=1000)
    """The newest items of a history that the generator reads. Unset, the light one reads as many as its teacher."""

    history_attention: Literal["causal", "bidirectional"] = "causal"
    """bidirectional is a true T5, with one example per prefix. causal serves every target of a window in one pass."""

    encodings: list[str] = Field(default_factory=lambda: ["tae", "tre"])
    """Position encodings, by name."""

    losses: list[str] = Field(default_factory=list)
    """Losses beside that of generation, by name."""

    tre_per_head: bool = True
    """Give each head its own TRE table, in place of the one scalar of the paper's equation 8."""

    tre_gain: PositiveFloat = TRE_GAIN
    """TRE's tables are multiplied by this, so that they learn faster than the rest. The paper has no such factor."""

    tre_cross_attention: bool = True
    """T5: bias cross-attention by a second TRE table."""

    child_softmax: bool = True
    """Normalise over a node's children only, in place of all codes of the level."""

    level_softmax: bool = True
    """Normalise over the codes of one level, in place of T5's whole vocabulary. child_softmax overrides it."""

    user_tokens: NonNegativeInt = 0
    """Begin each history with one of this many tokens, by the user's number, as TIGER does with 2,000."""

    popularity_prior: float = Field(default=1.0, ge=0)
    """The weight of the log of a node's training events in its logit. Needs child_softmax."""

    item_vectors: bool = False
    """Add a dense scorer's item vectors to the history, and their means below each node to its logit. The vectors
    stay fixed, and the scorer itself is not kept. Needs child_softmax."""

    evidence_prior: bool = True
    """T5: train with co-occurrence as the prior of each branch, where it is evidence, to learn only what it misses."""

    distillation: float = Field(default=0.0, ge=0, le=1)
    """T5: the share of the target at the first two levels that comes from a dense scorer."""

    epochs: PositiveFloat | None = None
    """Passes over the training events. Unset, training.epochs counts."""

    @property
    def slots(self) -> int:
        """`history`, or its usual value before the data has settled it."""
        return self.history or 20

    @property
    def is_light(self) -> bool:
        """Whether the generator is the light one."""
        extras = self.losses or self.user_tokens or set(self.encodings) - {"tae", "tre"}
        needs = self.item_vectors and self.child_softmax and self.history_attention == "causal"
        return self.light and needs and not extras


class DenseSettings(Section):
    """The dense scorers and the item-ID baselines."""

    width: PositiveInt = 64
    """The width of item vectors and hidden states. Dense scorers with an odd number are twice as wide."""

    layers: PositiveInt = 2
    """Layers of the network."""

    heads: PositiveInt = 2
    """Attention heads in a layer."""

    dropout: float | None = Field(default=None, ge=0, le=0.9)
    """Dropout inside the network. Unset, it falls from 0.24 to 0.04 as the log has more events per item."""

    input_dropout: float | None = Field(default=None, ge=0, le=0.9)
    """Dropout on the history's item vectors. Unset, it falls likewise from 0.55 to 0.1."""

    history: int | None = Field(default=None, ge=1, le=1000)
    """The newest items of a history that are read. Unset, it follows the lengths in the log."""

    temperature: PositiveFloat = 0.07
    """Cosines are divided by this."""

    negatives: PositiveInt = 2048
    """A catalogue larger than this is sampled in the training softmax. Evaluation never samples."""

    epochs: PositiveFloat | None = None
    """Passes over the training events. Unset, training.epochs counts."""

    learning_rate: PositiveFloat = 4e-3
    """The peak learning rate."""

    weight_decay: NonNegativeFloat = 0.1
    """Weight decay on matrices."""

    batch_targets: PositiveInt = 1280
    """Targets in a step, at most; small logs get smaller steps."""


class TrainingSettings(Section):
    """The training loop. Rates and the batch size are the generator's; `dense` has its own."""

    epochs: PositiveFloat | None = None
    """Passes over the training events, for every scorer. Unset, it follows the size of the log."""

    minutes: PositiveFloat | None = None
    """A time budget, from the end of reading to the end of the test. It becomes the counts in training.steps."""

    steps: dict[str, PositiveInt] = Field(default_factory=dict)
    """Step counts by the name of the scorer. They override epochs and minutes."""

    catch_up: bool = True
    """After the test, train on the held-out events too. It is off for the paper's preset and methods."""

    half_life: PositiveFloat | None = 0.5
    """With a split by time, the default networks see an event half as often for each such share of the log after it."""

    optimizer: Literal["adamw", "muon"] = "muon"
    """muon orthogonalises the updates of the layers' matrices and leaves the rest to AdamW."""

    learning_rate: PositiveFloat = 8e-3
    """The peak learning rate of a T5."""

    embedding_rate: PositiveFloat = 1.0
    """The learning rate of the codes' embeddings is this many times the others'."""

    weight_decay: NonNegativeFloat = 0.2
    """Weight decay on matrices."""

    batch_targets: PositiveInt = 640
    """Targets in a step, at most; small logs get smaller steps."""

    warmup: float = Field(default=0.05, ge=0, le=1)
    """The share of steps over which the rate rises; it then falls linearly to zero."""

    clip: PositiveFloat = 1.0
    """The largest gradient norm."""

    validation_users: PositiveInt = 1500
    """Users sampled to choose the epoch."""

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """auto is bfloat16 where the device has instructions for it."""


class EnsembleSettings(Section):
    """The scorers of a model. The first is the backbone; the others are evidence for its weighting."""

    tries: list[TrieSource] = Field(default_factory=lambda: list[TrieSource](["auto"]))
    """One generator for each. content is the given IDs, else the given vectors, else the text, else behaviour."""

    dense: NonNegativeInt | None = None
    """The number of dense scorers. Unset, the teacher stays in a small, busy catalogue, or if it clearly beats a T5."""

    scorers: list[str] = Field(default_factory=list)
    """Further scorers, by name. Beside others, one that needs content is left out if nothing describes the items."""

    habits: bool | None = None
    """Take a user's own past as evidence for reorders. Unset, it is taken if users repeat."""

    validation_users: PositiveInt = 12_000
    """Validation users that the weighting learns from."""


class SearchSettings(Section):
    """Retrieval and its evaluation."""

    beam: int = Field(default=10, ge=1, le=100_000)
    """Prefixes that a lone generator keeps at each level; never fewer than the items asked for."""

    candidates: int = Field(default=20, ge=1, le=100_000)
    """Items that each scorer of a model with evidence puts forward; a generator puts forward half as many."""

    exact: bool = False
    """Search a lone generator's trie for the true top k, with no beam. A model with evidence always does."""

    compiled: bool = True
    """Run the networks that have a compiled form in that form, on the CPU. It gives the lists that PyTorch does."""

    scan_limit: PositiveInt = 100_000
    """In a larger catalogue only generators propose, and the other scorers score what they propose."""

    precision: Literal["float32", "bfloat16"] = "float32"
    """A generator's. bfloat16 is faster for large ones, but scores then vary in the second decimal with the batch."""

    repeat_share: float | None = Field(default=None, ge=0, le=1)
    """The largest share of a recommended list that the user's past purchases may take; 1 sets no limit. Unset, it is
    chosen on validation where seen items are kept and users repeat, but not for the paper's presets and methods."""

    replay_requests: PositiveInt = 3000
    """The events of a replay at which a list is asked for."""

    test_users: PositiveInt = 50_000
    """With more test users than this, a sample of them is evaluated."""


class Settings(Section):
    """All settings. A key is written `section.name`."""

    data: DataSettings = DataSettings()
    text: TextSettings = TextSettings()
    tokenizer: TokenizerSettings = TokenizerSettings()
    model: ModelSettings = ModelSettings()
    dense: DenseSettings = DenseSettings()
    evidence: EvidenceSettings = EvidenceSettings()
    counting: CountingSettings = CountingSettings()
    cold_start: ColdStartSettings = ColdStartSettings()
    training: TrainingSettings = TrainingSettings()
    ensemble: EnsembleSettings = EnsembleSettings()
    search: SearchSettings = SearchSettings()
    live: LiveSettings = LiveSettings()
    updates: UpdateSettings = UpdateSettings()

    @property
    def reads_content(self) -> bool:
        """Whether content is evidence, so that the model can start from a catalogue alone."""
        return "content" in self.evidence.sources
