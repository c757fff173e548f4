"""Run folders: claiming, recording, tracking and opening them."""
