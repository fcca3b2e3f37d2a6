"""One self-contained HTML page about a model."""

from trierec.report.page import write_report

__all__ = ["write_report"]
