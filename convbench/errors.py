"""The errors that say why a measurement has no value.

asv shows a NotImplementedError as n/a, and convtrack also reads the error's `outcome`.
"""


class NoDeviceError(NotImplementedError):
    """This machine does not have the hardware."""

    outcome = "absent"


class TooLargeError(NotImplementedError):
    """A case needs more memory than is free."""

    outcome = "absent"


class UnavailableError(NotImplementedError):
    """The library under test does not have what was asked for."""

    outcome = "unsupported"


class WrongResultError(Exception):
    """A result is further from the exact one than rounding explains."""

    outcome = "wrong"
