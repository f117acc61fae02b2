"""The errors that users are meant to see."""


class InputError(Exception):
    """Bad input or settings. The message names the file or key, and the cause. Exit code 2."""


class ImageError(InputError):
    """One image cannot be used. Stages record the cause and go on with the others."""
