"""The commands that work on a stack from outside `pulumi up`."""
