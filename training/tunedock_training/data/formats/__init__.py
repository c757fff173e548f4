"""One module for each file format. Each has `rows(source, layout, wanted)`, and `tables` chooses between them."""
