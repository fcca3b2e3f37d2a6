"""One self-contained HTML page about a model."""

from trierec.errors import require_extra

require_extra("report", "matplotlib", "The report")

from trierec.report.page import write_report  # noqa: E402

__all__ = ["write_report"]
