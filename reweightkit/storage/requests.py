"""Requests to XRootD servers.

Every request has a time-out and is tried a few times. What a retry cannot cure (no such file,
no permission) is the input's or the job's fault; anything else ends in a StorageError.
"""

import logging
import re
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

from reweightkit.errors import InputError, JobError, ReweightkitError, StorageError

log = logging.getLogger(__name__)
Result = TypeVar("Result")

PAUSES = (1, 4)  # seconds before the second and the third attempt
# Left alone, the client waits half an hour. A user's XRD_* variables win over these.
CLIENT_SETTINGS = {
    "ConnectionWindow": 20,
    "ConnectionRetry": 1,
    "RequestTimeout": 180,
    "StreamErrorWindow": 0,  # or it remembers a failure, and our retries never reach the server
    "TimeoutResolution": 1,
}
# The protocol's kXR_NotFile, kXR_isDirectory and kXR_NotFound; kXR_NotAuthorized, kXR_fsReadOnly
# and kXR_AuthFailed; and the client's own errLoginFailed and errAuthFailed.
MISSING, DENIED, NO_LOGIN = (3015, 3016, 3011), (3010, 3025, 3030), (203, 204)
UNSUPPORTED = 3013  # kXR_Unsupported
PARTIAL = 3  # the client's suPartial: a success for which some server gave no answer
BY_NAME = 256  # kXR_prefname: Kerberos and TLS need a server's name, not its address

_QUERY = re.compile(r"\?(?=[^?/]*=)")  # any other question mark is a wildcard


class Url(NamedTuple):
    server: str  # root://host:port/
    path: str
    query: str  # with its question mark, or empty

    @classmethod
    def parse(cls, url: str) -> "Url":
        bare = _QUERY.split(url, maxsplit=1)[0]
        scheme, _, rest = bare.partition("://")
        host, slash, path = rest.partition("/")
        return cls(f"{scheme}://{host}{slash}", path, url[len(bare) :])

    def __str__(self) -> str:
        return self.server + self.path + self.query

    def redacted(self) -> str:
        """Without its query and its password."""
        return re.sub(r":[^:/@]*@", "@", self.server) + self.path

    def ask(self, request: str, *arguments: Any) -> Any:
        """Make a request about this path of the server's file system."""
        system = library().FileSystem(self.server + self.query)
        return answer(getattr(system, request)(self.path + self.query, *arguments))

    def ask_if_there(self, request: str, *arguments: Any) -> Any:
        """As `ask`, but None where there is no such path."""
        try:
            return self.ask(request, *arguments)
        except RequestError as error:
            if error.missing:
                return None
            raise

    def on_each_server(self) -> list["Url"]:
        """This path on each server behind a redirector, whether it holds the path or not."""
        host = answer(library().FileSystem(self.server + self.query).protocol())
        if host.hostinfo & library().flags.HostTypes.IS_SERVER:
            return [self]
        try:
            places = self._replace(path=f"*{self.path}").ask("deeplocate", BY_NAME)
        except RequestError as error:
            if error.missing or error.errno == UNSUPPORTED:  # storage with one name space
                return [self]
            raise
        scheme, _, rest = self.server.partition("://")
        start = f"{scheme}://{''.join(rest.rpartition('@')[:2])}"
        return [self._replace(server=f"{start}{place.address}/") for place in places]


class RequestError(Exception):
    """One failed request; its text is free of tokens."""

    def __init__(self, message: str, *, errno: int = 0, denied: bool = False) -> None:
        super().__init__(re.sub(r"\?\S*=\S*", "", " ".join(message.split())))
        self.errno, self.missing, self.denied = errno, errno in MISSING, denied


@cache
def library() -> Any:
    """The XRootD client, with our time-outs."""
    try:
        from XRootD import client
    except ImportError as error:
        raise JobError(
            "root:// files need the XRootD client: install reweightkit with its `xrootd` extra, "
            "or run `pip install xrootd`"
        ) from error
    for name, value in CLIENT_SETTINGS.items():
        client.EnvPutInt(name, value)
    return client


def answer(reply: tuple[Any, Any]) -> Any:
    """The response in the client's (status, response), or a RequestError."""
    status, response = reply
    if not status.ok:
        read_only = "read/only" in status.message  # xrootd gives this no number of its own
        denied = read_only or status.errno in DENIED or status.code in NO_LOGIN
        raise RequestError(status.message, errno=status.errno, denied=denied)
    if status.code == PARTIAL:
        raise RequestError("only some of its servers answered")
    return response


def retry(
    verb: str, url: str, attempt: Callable[[], Result], fault: type[ReweightkitError] = InputError
) -> Result:
    """What `attempt` gives within a few tries. A missing or forbidden `url` raises `fault`."""
    pauses = iter(PAUSES)
    while True:
        try:
            return attempt()
        except RequestError as error:
            message = f"cannot {verb} {Url.parse(url).redacted()}: {error}"
            if error.denied:
                raise fault(
                    f"{message}; check your rights, and your ticket, proxy or token"
                ) from None
            if error.missing:
                raise fault(message) from None
            if (pause := next(pauses, None)) is None:
                raise StorageError(f"{message} (tried {len(PAUSES) + 1} times)") from None
            log.warning("%s; trying again in %d s", message, pause)
            time.sleep(pause)
