"""The model folder: `folder` keeps a set of files whole, and `codec` says what is in them."""
