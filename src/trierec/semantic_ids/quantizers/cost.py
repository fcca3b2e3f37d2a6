"""CoST: an RQ-VAE trained by contrast (arXiv:2404.14774)."""

import torch
from torch import Tensor
from torch.nn import functional

from trierec.semantic_ids.quantizers.rqvae import RQVAE, ResidualAutoencoder


class ContrastiveAutoencoder(ResidualAutoencoder):
    """Asks only that an item be nearer in angle to its own reconstruction than to the others in its batch."""

    def reconstruction(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        cosines = functional.normalize(inputs) @ functional.normalize(outputs).T
        own = torch.arange(len(inputs), device=inputs.device)
        loss = functional.cross_entropy(cosines / self.settings.contrastive_temperature, own)
        # The quantisation error is a sum over a code's dimensions. Unless this term keeps pace, the encoder shrinks
        # its output to suit that error and crowds the items into few codes.
        return self.settings.contrastive_weight * self.settings.code_width * loss


class CoST(RQVAE):
    """Learns codes that tell an item from the others, whether or not they rebuild its vector."""

    network = ContrastiveAutoencoder
