"""One image in, scored masks out. Nothing here needs Ray."""
