"""A run's report: how good its detector is, and where it goes wrong."""

from lcbhd.reports.findings import Findings
from lcbhd.reports.page import Report
from lcbhd.reports.reporting import report

__all__ = ["Findings", "Report", "report"]
