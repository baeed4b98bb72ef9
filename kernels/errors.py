class InputError(ValueError):
    """Bad data or a bad argument. The message names the file, the place and the cause, and needs no traceback."""


class ResourceError(MemoryError):
    """The machine is too small for the work. The message gives the bytes needed; the work can be retried."""
