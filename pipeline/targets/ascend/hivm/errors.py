"""The ways in which running the IR can end early."""


class CannotRunError(Exception):
    """Through no fault of the IR."""


class UnmodelledError(CannotRunError):
    """It names an op, a routine or a mode."""

    def __str__(self) -> str:
        return f"ukbench has no handler for {self.args[0]}"


class FaultError(Exception):
    """The IR does something that would fail or hang on the device."""
