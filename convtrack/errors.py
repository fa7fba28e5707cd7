"""The errors that a command reports in one line."""


class TrackError(Exception):
    """A command cannot run. The message says why, and what to do."""


class FormatError(TrackError):
    """A stored file cannot be read. The message names it."""


class DamagedError(FormatError):
    """A stored file is not what any release writes."""


class InputWarning(UserWarning):
    """Part of what the user gave was left out."""
