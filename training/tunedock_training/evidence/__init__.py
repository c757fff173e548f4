"""How good a classifier is: scores, thresholds, the report and comparisons. None of it needs torch."""
