"""The Pulumi program that deploys releases, and the commands that work on a stack."""
