"""The query path in compiled code, which needs no PyTorch. Each network here is the twin of one in `scorers`."""
