"""RecTools' softmax training step, less the padding, through the hook that RecTools has for such changes.

As shipped, RecTools scores the catalogue at every position of a padded batch and then ignores the padding. On a CPU and
with short histories that takes most of the time. Here only real positions are scored; the loss is the same.
"""

from rectools.models.nn.transformers.lightning import TransformerLightningModule
from torch.nn.functional import cross_entropy


class UnpaddedModule(TransformerLightningModule):
    def training_step(self, batch, batch_idx):
        if self.loss != "softmax":
            return super().training_step(batch, batch_idx)
        network, real = self.torch_model, batch["y"] != 0
        items = network.item_model.get_all_embeddings()
        logits = network.similarity_module(network.encode_sessions(batch, items)[real], items)
        # Every event has the weight 1.
        return cross_entropy(logits if self.logits_t == 1 else logits / self.logits_t, batch["y"][real])
