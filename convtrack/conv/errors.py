"""Why a measurement has no value. Imports no torch."""


class SettingError(ValueError):
    """An environment variable has a value that makes no sense."""


class NoDeviceError(Exception):
    """This machine does not have the hardware."""


class TooLargeError(Exception):
    """A case needs more memory than is free."""


class UnavailableError(Exception):
    """The library under test does not have what was asked for."""


class WrongResultError(Exception):
    """A result is further from the exact one than rounding explains."""
