"""The errors that Sors raises to its callers."""


class SorsError(Exception):
    pass


class ConfigurationError(SorsError, ValueError):
    """A setting has a value that is not allowed."""


class ValidationError(SorsError, ValueError):
    """A snapshot, a request or an input file is malformed. The message names the field."""
