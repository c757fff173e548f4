"""Where fits run: in this process, on several devices, on Ray, or as the trials of a search."""
