"""Scores and the report. None of it needs torch."""
