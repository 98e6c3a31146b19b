"""Requests and answers, with their bodies whole."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from componentize_py_types import Err, Ok
from wit_world.imports import outgoing_handler, streams
from wit_world.imports import wasi_http_types as types

from ._state import as_os_error

_METHODS = {
    name.removeprefix("Method_").upper(): kind
    for name, kind in vars(types).items()
    if name.startswith("Method_") and kind is not types.Method_Other
}
_NAMES = {kind: name for name, kind in _METHODS.items()}
_READ_BYTES = 1 << 20


@dataclass
class _Message:
    body: bytes

    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Request(_Message):
    """What a caller sent. The path has lost `/APP/NAME`, and the headers' names are in lower case."""

    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]


@dataclass
class Response(_Message):
    """An answer: the function's own, or one that `fetch` got."""

    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)

    def __init__(self, body: str | bytes = b"", status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        self.body, self.status = _encode(body), status
        self.headers = {name.lower(): value for name, value in (headers or {}).items()}
        if isinstance(body, str):
            self.headers.setdefault("content-type", "text/plain; charset=utf-8")


def fetch(url: str, method: str = "GET", headers: Mapping[str, str] | None = None, body: str | bytes = b"") -> Response:
    """Calls an origin that the manifest lists in `egress`. A refusal or a broken connection is an OSError."""
    parts, contents = urlsplit(url), _encode(body)
    with as_os_error(f"{method} {parts.scheme}://{parts.netloc}"):
        length = {"content-length": str(len(contents))} if contents else {}
        request = types.OutgoingRequest(_fields({**{k.lower(): v for k, v in (headers or {}).items()}, **length}))
        kind = _METHODS.get(method.upper())
        request.set_method(kind() if kind else types.Method_Other(method))
        request.set_scheme(types.Scheme_Https() if parts.scheme == "https" else types.Scheme_Http())
        request.set_authority(parts.netloc)
        request.set_path_with_query((parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
        outgoing = request.body()
        with outgoing_handler.handle(request, None) as future:
            _write(outgoing, contents)
            with future.subscribe() as ready:
                ready.block()
            match future.get():
                case Ok(Ok(response)):
                    with response:
                        return Response(_read(response.consume()), response.status(), _entries(response.headers()))
                case Ok(Err() as error):
                    raise error
                case _:
                    raise OSError("the request gave no answer")


def receive(request: types.IncomingRequest) -> Request:
    with request:
        method, (path, _, query) = request.method(), (request.path_with_query() or "/").partition("?")
        name = method.value if isinstance(method, types.Method_Other) else _NAMES[type(method)]
        values = dict(parse_qsl(query, keep_blank_values=True)) if query else {}
        return Request(_read(request.consume()), name, path, values, _entries(request.headers()))


def send(answer: Response, out: types.ResponseOutparam) -> None:
    response = types.OutgoingResponse(_fields(answer.headers))
    response.set_status_code(answer.status)
    body = response.body()
    types.ResponseOutparam.set(out, Ok(response))
    _write(body, answer.body)


def _encode(body: str | bytes) -> bytes:
    return body.encode() if isinstance(body, str) else body


def _fields(headers: Mapping[str, str]) -> types.Fields:
    return types.Fields.from_list([(name, value.encode("latin-1")) for name, value in headers.items()])


def _entries(fields: types.Fields) -> dict[str, str]:
    headers: dict[str, str] = {}
    with fields:
        for name, value in fields.entries():
            before = headers[name] + ("; " if name == "cookie" else ", ") if name in headers else ""
            headers[name] = before + value.decode("latin-1")
    return headers


def _read(body: types.IncomingBody) -> bytes:
    chunks = []
    with body, body.stream() as stream:
        try:
            while True:
                chunks.append(stream.blocking_read(_READ_BYTES))
        except Err as error:
            if not isinstance(error.value, streams.StreamError_Closed):
                raise OSError("the body broke off") from None
    return b"".join(chunks)


def _write(body: types.OutgoingBody, contents: bytes) -> None:
    with body.write() as stream:
        done = 0
        while done < len(contents):
            room = stream.check_write()
            if room:
                stream.write(contents[done : done + room])
            else:
                stream.blocking_flush()
            done += room
    types.OutgoingBody.finish(body, None)
