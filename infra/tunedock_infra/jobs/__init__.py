"""Training on a stack's cluster. The stack prepares a place, and the command line runs jobs in it."""
