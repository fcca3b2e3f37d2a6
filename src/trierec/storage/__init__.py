"""The model folder.

`folder` keeps a set of files whole. `codec` says what is in a version's files, and `facts` what is in the record's.
`shared` is a folder that several hosts use. `home` opens and saves a shop, `maintenance` changes a folder
without loading its model, `copying` backs it up and moves it, and `migrations` reads the earlier formats.
"""
