"""Generation: its files, chat formats, loss and scores."""
