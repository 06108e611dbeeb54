"""The package's exceptions, and their structured diagnostics."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import NamedTuple, Self


class ErrorCode(StrEnum):
    """The members of the C++ ErrorCode in the same order, followed by MISMATCH."""

    INVALID_INPUT = auto()
    INVALID_OPTION = auto()
    UNSUPPORTED = auto()
    LIMIT_EXCEEDED = auto()
    CHECK_FAILED = auto()
    FILE_SYSTEM = auto()
    FILE_CONFLICT = auto()
    OUT_OF_MEMORY = auto()
    INTERNAL = auto()
    MISMATCH = auto()


class ContextKind(StrEnum):
    """The members of the C++ ContextKind, in the same order."""

    FILE = auto()
    NODE = auto()
    INPUT = auto()
    OUTPUT = auto()
    TENSOR = auto()
    FUNCTION = auto()
    POSITION = auto()  # In a source text, as "LINE:COLUMN".
    FIELD = auto()  # A path in a JSON document.
    DOCUMENT = auto()
    OTHER = auto()


class ErrorContext(NamedTuple):
    """One element of a diagnostic's location."""

    kind: ContextKind
    name: str


class Setting(NamedTuple):
    """A value for a keyword argument, such as ("dims", "sequence", "128")."""

    key: str
    name: str  # The entry name, if the argument is a mapping.
    value: str  # An example in command-line syntax, if there is one.


class Fix(NamedTuple):
    action: str  # "set it with"
    settings: tuple[Setting, ...]


class Diagnostic(NamedTuple):
    code: ErrorCode
    message: str  # The location, the cause and the fixes.
    cause: str
    context: tuple[ErrorContext, ...] = ()  # Outermost first.
    fixes: tuple[Fix, ...] = ()  # Alternatives.


def make_diagnostic(
    code: int,
    message: str,
    cause: str,
    context: Sequence[tuple[int, str]],
    fixes: Sequence[tuple[str, Sequence[tuple[str, str, str]]]],
) -> Diagnostic:
    """Converts the fields of a C++ Diagnostic. The native module calls it."""
    return Diagnostic(
        list(ErrorCode)[code],
        message,
        cause,
        tuple(ErrorContext(list(ContextKind)[kind], name) for kind, name in context),
        tuple(Fix(action, tuple(map(Setting._make, settings))) for action, settings in fixes),
    )


class Error(ValueError):
    """An import or scoring error. `document` is the index of the first rejected row, if any.

    Without `details`, the error has one diagnostic with `message` and `code`.
    """

    def __init__(
        self,
        message: str,
        document: int | None = None,
        *,
        code: ErrorCode = ErrorCode.INVALID_INPUT,
        details: Sequence[Diagnostic] = (),
    ) -> None:
        super().__init__(message)
        self.document = document
        self.details = tuple(details) or (Diagnostic(code, message, message),)

    @property
    def code(self) -> ErrorCode:
        """The code of the first diagnostic."""
        return self.details[0].code

    @property
    def diagnostics(self) -> list[str]:
        """One line per error, with the location, the cause and the fix."""
        return [diagnostic.message for diagnostic in self.details]


class Mismatch(Error):
    """Raised by `check` if ONNX Runtime's results differ. `node` is the first differing node."""

    def __init__(
        self,
        message: str,
        document: int | None = None,
        node: str = "",
        *,
        details: Sequence[Diagnostic] = (),
    ) -> None:
        super().__init__(message, document, code=ErrorCode.MISMATCH, details=details)
        self.node = node

    @classmethod
    def from_causes(cls, causes: Sequence[str], document: int, output: str, node: str) -> Self:
        """Returns a mismatch with one diagnostic for each cause. The first names the document."""
        context = [
            ErrorContext(ContextKind.DOCUMENT, str(document)),
            ErrorContext(ContextKind.OUTPUT, output),
        ]
        if node:
            context.append(ErrorContext(ContextKind.NODE, node))
        messages = [f"document {document}: {causes[0]}", *causes[1:]]
        details = [
            Diagnostic(ErrorCode.MISMATCH, message, cause, tuple(context))
            for message, cause in zip(messages, causes, strict=True)
        ]
        return cls("\n".join(messages), document, node, details=details)
