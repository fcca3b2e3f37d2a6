"""The public data sets, under the name that the documentation gives."""

from trierec.data.datasets.public import PublicData, load_public

__all__ = ["PublicData", "load_public"]
