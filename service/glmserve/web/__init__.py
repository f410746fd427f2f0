"""The report and the start page."""
