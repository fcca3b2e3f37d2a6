"""Running the rows of the paper's tables, and writing the tables."""

from trierec.errors import require_extra

require_extra("report", "matplotlib", "Drawing the paper's figures")

from trierec.reproduce.output import write_tables  # noqa: E402
from trierec.reproduce.schedule import reproduce  # noqa: E402

__all__ = ["reproduce", "write_tables"]
