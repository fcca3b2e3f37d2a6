"""Running the rows of the paper's tables, and writing the tables."""

from trierec.reproduce.output import write_tables
from trierec.reproduce.schedule import reproduce

__all__ = ["reproduce", "write_tables"]
