"""The model folder.

`folder` keeps a set of files whole, `codec` says what is in them, `versions` goes back to an earlier set, and `journal`
holds the events that a server has acknowledged.
"""
