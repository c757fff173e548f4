"""Answers that a program can read: JSON that fits a schema, tool calls, and reasoning kept apart."""
