"""Label the objects that nobody annotated, and train a class-agnostic Mask R-CNN on them."""

import lazy_loader

# The names, and their homes, are in __init__.pyi. Each is imported at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
