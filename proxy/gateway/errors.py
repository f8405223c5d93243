"""Why a request ends with no reply from the model."""

from multidict import CIMultiDict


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
