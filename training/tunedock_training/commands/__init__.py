"""One module for each command. They only put the other folders' parts together."""
