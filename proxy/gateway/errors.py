"""Why a request ends with no reply from the model."""

import re

from multidict import CIMultiDict

# A call's own field, as JSON or Python writes it, however often escaped.
_QUOTES_A_CALL = re.compile(rb"""['"](?:arguments|input)\\*['"] ?:""")


class Refused(Exception):
    """An error of the proxy's own, to be worded in the client's dialect."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ProviderError(Exception):
    """The provider's own error, to be passed on as it is."""

    def __init__(self, status: int, headers: CIMultiDict[str], body: bytes) -> None:
        super().__init__(f"The provider answered with status {status}.")
        self.status, self.headers, self.body = status, headers, body
        self.is_withheld = False

    def withhold_if_quoting(self) -> None:
        """For a request that holds refused calls: validation errors, such as Mistral's and vLLM's, can quote it."""
        if self.status == 422 or _QUOTES_A_CALL.search(self.body):
            self.body, self.is_withheld = b'"Its words are withheld, since they may quote a refused call."', True
