"""What each task adds to the shared path from a recipe to an archive."""
