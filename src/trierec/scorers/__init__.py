"""Whatever scores items: the contract in `base`, and the scorers that `registry` names."""
