"""Why a measurement has no value. asv takes a NotImplementedError for n/a, and convtrack reads `outcome` too."""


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
