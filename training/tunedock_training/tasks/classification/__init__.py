"""Classification: its heads, its loss, its confidence and its scores."""
