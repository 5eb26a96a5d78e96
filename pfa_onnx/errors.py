"""The two failures a user can cause. Each message names the cause and the next step."""


class PfaError(Exception):
    """Base of the errors that the command line shows without a traceback."""

    exit_status = 2


class BadInput(PfaError, ValueError):
    """A model, samples or an option that cannot be used."""


class CannotMeet(PfaError):
    """A well-formed request that no cut can meet. The message gives the nearest that can."""

    exit_status = 3
