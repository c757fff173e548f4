"""What describes a stack, with no Pulumi resource: its settings, VM sizes, secrets and certificates."""
