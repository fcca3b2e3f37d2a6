import torch
from torch.testing import assert_close

from trierec.training import optimizers


def step(*gradients):
    matrices = [torch.nn.Parameter(torch.zeros_like(each)) for each in gradients]
    for matrix, gradient in zip(matrices, gradients, strict=True):
        matrix.grad = gradient
    optimizers.Muon(matrices, 0.1, 0.0, torch.float32).step()
    return torch.cat(matrices).detach()


def test_a_large_matrix_moves_as_its_bands_of_rows_would(monkeypatch):
    gradient = torch.randn(12, 16, generator=torch.Generator().manual_seed(0))
    whole, bands = step(gradient), step(*gradient.chunk(3))
    monkeypatch.setattr(optimizers, "WHOLE", 8)
    monkeypatch.setattr(optimizers, "BAND", 4)
    assert_close(step(gradient), bands)
    assert not whole.allclose(bands, atol=1e-3)
