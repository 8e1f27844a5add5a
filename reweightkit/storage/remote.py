"""Files behind root:// URLs: finding, reading, fetching and storing them.

Every request has a time-out and is tried a few times. What a retry cannot cure (no such file,
no permission) is the input's or the job's fault; anything else ends in a StorageError.
"""

import logging
import posixpath
import re
import secrets
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from reweightkit.errors import InputError, JobError, ReweightkitError, StorageError
from reweightkit.storage.patterns import files_matching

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
BLOCK = 16 << 20
VECTOR_LENGTH, VECTOR_ELEMENT = 1024, 256_000  # what any server takes in one vector read
# The protocol's kXR_NotFile, kXR_isDirectory and kXR_NotFound; kXR_NotAuthorized, kXR_fsReadOnly
# and kXR_AuthFailed; and the client's own errLoginFailed and errAuthFailed.
MISSING, DENIED, NO_LOGIN = (3015, 3016, 3011), (3010, 3025, 3030), (203, 204)
UNSUPPORTED = 3013  # kXR_Unsupported
PARTIAL = 3  # the client's suPartial: a success for which some server gave no answer
BY_NAME = 256  # kXR_prefname: Kerberos and TLS need a server's name, not its address

_SCHEME = re.compile(r"x?roots?://")
_QUERY = re.compile(r"\?(?=[^?/]*=)")  # any other question mark is a wildcard


def is_remote(location: str) -> bool:
    return _SCHEME.match(location) is not None


def redact(location: str) -> str:
    """A location that is fit to show and to store: a URL loses its query and its password."""
    if not is_remote(location):
        return location
    url = _Url.parse(location)
    return re.sub(r":[^:/@]*@", "@", url.server) + url.path


def identity(url: str) -> str:
    """Equal for two spellings of a URL, though not for two names of one server."""
    server, path, _ = _Url.parse(url)
    host = server.rstrip("/").split("://")[1].rpartition("@")[2].lower().removesuffix(":1094")
    return f"root://{host}/{posixpath.normpath('/' + path.lstrip('/'))}"


class _Url(NamedTuple):
    server: str  # root://host:port/
    path: str
    query: str  # with its question mark, or empty

    @classmethod
    def parse(cls, url: str) -> "_Url":
        bare = _QUERY.split(url, maxsplit=1)[0]
        scheme, _, rest = bare.partition("://")
        host, slash, path = rest.partition("/")
        return cls(f"{scheme}://{host}{slash}", path, url[len(bare) :])

    def __str__(self) -> str:
        return self.server + self.path + self.query

    def ask(self, request: str, *arguments: Any) -> Any:
        """Make a request about this path of the server's file system."""
        system = _client().FileSystem(self.server + self.query)
        return _answer(getattr(system, request)(self.path + self.query, *arguments))

    def ask_if_there(self, request: str, *arguments: Any) -> Any:
        """As `ask`, but None where there is no such path."""
        try:
            return self.ask(request, *arguments)
        except _RequestError as error:
            if error.missing:
                return None
            raise

    def on_each_server(self) -> list["_Url"]:
        """This path on each server behind a redirector, whether it holds the path or not."""
        client = _client()
        host = _answer(client.FileSystem(self.server + self.query).protocol())
        if host.hostinfo & client.flags.HostTypes.IS_SERVER:
            return [self]
        try:
            places = self._replace(path=f"*{self.path}").ask("deeplocate", BY_NAME)
        except _RequestError as error:
            if error.missing or error.errno == UNSUPPORTED:  # storage with one name space
                return [self]
            raise
        scheme, _, rest = self.server.partition("://")
        start = f"{scheme}://{''.join(rest.rpartition('@')[:2])}"
        return [self._replace(server=f"{start}{place.address}/") for place in places]


class _RequestError(Exception):
    """One failed request; its text is free of tokens."""

    def __init__(self, message: str, *, errno: int = 0, denied: bool = False) -> None:
        super().__init__(re.sub(r"\?\S*=\S*", "", " ".join(message.split())))
        self.errno, self.missing, self.denied = errno, errno in MISSING, denied


@cache
def _client() -> Any:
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


def _answer(reply: tuple[Any, Any]) -> Any:
    status, response = reply
    if not status.ok:
        read_only = "read/only" in status.message  # xrootd gives this no number of its own
        denied = read_only or status.errno in DENIED or status.code in NO_LOGIN
        raise _RequestError(status.message, errno=status.errno, denied=denied)
    if status.code == PARTIAL:
        raise _RequestError("only some of its servers answered")
    return response


def _retry(
    verb: str, url: str, attempt: Callable[[], Result], fault: type[ReweightkitError] = InputError
) -> Result:
    pauses = iter(PAUSES)
    while True:
        try:
            return attempt()
        except _RequestError as error:
            message = f"cannot {verb} {redact(url)}: {error}"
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


def exists(url: str) -> bool:
    """Whether there is a file or a folder at this URL."""
    return _retry("look up", url, lambda: _Url.parse(url).ask_if_there("stat")) is not None


def glob(pattern: str) -> list[str]:
    """The URLs that match, each with the pattern's query."""
    url = _Url.parse(pattern)

    def listing(folder: str) -> dict[str, bool]:
        place = url._replace(path=folder)
        return _retry("list", str(place), lambda: _listing(place))

    return [str(url._replace(path=path)) for path in files_matching(url.path, listing)]


def _listing(folder: _Url) -> dict[str, bool]:
    """The names in a folder on all servers, each with whether it is a folder itself.

    The client's LOCATE | MERGE does the same, but gives one answer, "partial", for a server that
    lacks the folder, which is ordinary, and for one that is down, whose files would be lost.
    """
    flags, names = _client().flags, {}
    for place in folder.on_each_server():
        for entry in place.ask_if_there("dirlist", flags.DirListFlags.STAT) or ():
            if entry.statinfo is None:
                raise _RequestError("the server listed only a part of it")
            names[entry.name] = bool(entry.statinfo.flags & flags.StatInfoFlags.IS_DIR)
    return names


class RemoteFile:
    """A file open for reading, which is opened again when its connection breaks."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._file: Any = None
        self._connecting = threading.Lock()  # threads share the connection
        self.size = -1
        self._request(lambda file: None)

    def read(self, start: int, stop: int) -> bytes:
        """The bytes from `start` to `stop`, or to the end of the file."""
        return b"".join(self.blocks(start, stop))

    def blocks(self, start: int, stop: int) -> Iterator[bytes]:
        stop = min(stop, self.size)
        for offset in range(start, stop, BLOCK):
            yield self._read_block(offset, min(BLOCK, stop - offset))

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """Read many (start, stop) ranges in few round trips."""
        cuts = [
            [
                (offset, min(VECTOR_ELEMENT, stop - offset, self.size - offset))
                for offset in range(start, min(stop, self.size), VECTOR_ELEMENT)
            ]
            for start, stop in ranges
        ]
        wanted = sorted({piece for pieces in cuts for piece in pieces})
        found: dict[tuple[int, int], bytes] = {}
        for first in range(0, len(wanted), VECTOR_LENGTH):
            found |= self._read_vector(wanted[first : first + VECTOR_LENGTH])
        return [b"".join(found[piece] for piece in pieces) for pieces in cuts]

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close(timeout=5)  # nothing was written, so a failure costs nothing

    def _read_block(self, offset: int, length: int) -> bytes:
        def request(file: Any) -> bytes:
            data: bytes = _answer(file.read(offset, length))
            if len(data) != length:
                raise _RequestError("the server sent too few bytes")
            return data

        return self._request(request)

    def _read_vector(self, pieces: list[tuple[int, int]]) -> dict[tuple[int, int], bytes]:
        def request(file: Any) -> dict[tuple[int, int], bytes]:
            chunks = _answer(file.vector_read(pieces)).chunks
            found = {(chunk.offset, len(chunk.buffer)): chunk.buffer for chunk in chunks}
            if found.keys() != set(pieces):
                raise _RequestError("the server sent too few bytes")
            return found

        return self._request(request)

    def _request(self, request: Callable[[Any], Result]) -> Result:
        def attempt() -> Result:
            with self._connecting:
                file = self._file = self._file or self._open()
            try:
                return request(file)
            except _RequestError:
                with self._connecting:
                    if self._file is file:
                        self.close()
                raise

        return _retry("read", self._url, attempt)

    def _open(self) -> Any:
        file = _client().File()
        _answer(file.open(self._url))
        size = _answer(file.stat()).size
        if self.size not in (-1, size):
            raise _RequestError("it changed while it was being read")
        self.size = size
        return file


def upload(path: Path, url: str) -> None:
    """Store a local file under a hidden name, check it there, and rename it to `url`."""
    target = _Url.parse(url)
    folder, name = posixpath.split(target.path)

    def attempt() -> None:
        hidden = posixpath.join(folder, f".{name[:200]}.{secrets.token_hex(6)}.part")
        temporary = target._replace(path=hidden)
        try:
            if _send(path, temporary) != _checksum(temporary):
                raise _RequestError("it arrived damaged")
            _rename(temporary, target)
        except BaseException:
            with suppress(_RequestError):
                temporary.ask("rm", 5)
            raise

    _retry("write", url, attempt, fault=JobError)


def _send(path: Path, url: _Url) -> int:
    """Write the file, and return the Adler-32 checksum of what was sent."""
    file, flags = _client().File(), _client().flags.OpenFlags
    size = f"{'&' if url.query else '?'}oss.asize={path.stat().st_size}"  # lets it reserve room
    _answer(file.open(f"{url}{size}", flags.NEW | flags.MAKEPATH, 0o644))
    checksum, offset = zlib.adler32(b""), 0
    try:
        with path.open("rb") as local:
            while block := local.read(BLOCK):
                _answer(file.write(block, offset))
                checksum, offset = zlib.adler32(block, checksum), offset + len(block)
    except BaseException:
        file.close(timeout=5)
        raise
    _answer(file.close())
    return checksum


def _checksum(url: _Url) -> int:
    """The Adler-32 checksum that grid storage keeps; from other servers, the file is read back."""
    system = _client().FileSystem(url.server + url.query)
    status, reply = system.query(_client().flags.QueryCode.CHECKSUM, url.path + url.query)
    if status.ok and (found := re.match(rb"adler32 ([0-9a-fA-F]+)", reply)):
        return int(found[1], 16)
    checksum = zlib.adler32(b"")
    with closing(RemoteFile(str(url))) as file:
        for block in file.blocks(0, file.size):
            checksum = zlib.adler32(block, checksum)
    return checksum


def _rename(source: _Url, target: _Url) -> None:
    # A rename acts on one server. An old file on another would go on being served.
    places = target.on_each_server()
    for old in places if len(places) > 1 else ():
        if old.ask_if_there("stat") and not old._replace(path=source.path).ask_if_there("stat"):
            old.ask_if_there("rm")
    try:
        source.ask("mv", target.path + target.query)
    except _RequestError as error:
        if "exists" not in str(error):
            raise
        target.ask("rm")  # some storage does not rename onto an existing file
        source.ask("mv", target.path + target.query)
