"""One image in, a table of candidate masks out. It needs no Ray."""
