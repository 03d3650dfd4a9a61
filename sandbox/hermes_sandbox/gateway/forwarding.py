"""Serves one intercepted connection: each request is parsed, judged and written anew, and so is each reply."""

import asyncio
import contextlib
import json
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any, Protocol

import h11

from hermes_sandbox.faults import REFUSED_REQUEST, Action
from hermes_sandbox.gateway import inflating, judging, streams
from hermes_sandbox.gateway.dialing import DialError
from hermes_sandbox.gateway.judging import Approved, MalformedError, RefusedError
from hermes_sandbox.gateway.streams import Stream
from hermes_sandbox.gateway.swapping import Scrubber
from hermes_sandbox.gateway.websockets import FrameScrubber
from hermes_sandbox.network import hosts
from hermes_sandbox.network.http_rules import Origin
from hermes_sandbox.network.routing import Destination
from hermes_sandbox.policy import KB

HEAD_TIMEOUT = 10.0  # from a request's first byte to the end of its headers
_BODY_TIMEOUT = 60.0  # between two pieces of a request's body
_HANG_UP_PERIOD = 2.0
_LONGEST_HEAD = 64 * KB


class Owner(Protocol):
    """The route that a connection belongs to."""

    rules: judging.Rules

    async def dial(self, destination: Destination, name: str, tls: bool) -> Stream: ...
    async def refused(self, action: Action, target: str) -> None: ...
    def requested(self, method: str, host: str, path: str, status: int, note: str) -> None: ...


class _NoReplyError(Exception):
    """The gateway answers in the host's place, with this status and message."""

    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


class _Peer:
    """The client's or the server's side of a forwarded connection."""

    def __init__(self, stream: Stream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(role, max_incomplete_event_size=_LONGEST_HEAD)

    async def next_event(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream.receive())
        return event

    def encode(self, event: Any) -> bytes:
        return self.http.send(event) or b""

    async def send_whole(self, request: h11.Request, body: bytes) -> None:
        events = [request, h11.Data(body), h11.EndOfMessage()] if body else [request, h11.EndOfMessage()]
        with contextlib.suppress(OSError):  # the host has stopped reading, and its reply may say why
            await self.stream.send(b"".join(map(self.encode, events)))

    def start_again(self) -> bool:
        """Returns whether the connection can carry another request."""
        if self.http.our_state is not h11.DONE or self.http.their_state is not h11.DONE:
            return False
        self.http.start_next_cycle()
        return True


class Forwarder:
    def __init__(self, owner: Owner, client: Stream, destination: Destination, tls_name: str | None) -> None:
        self._owner = owner
        self._client = _Peer(client, h11.SERVER)
        self._destination = destination
        self._tls_name = tls_name
        self._server: _Peer | None = None
        self._origin: Origin | None = None  # where `_server` is connected
        self._unlogged: tuple[str, str, str] | None = None  # the request in hand: its method, host and path

    async def run(self) -> None:
        watching = asyncio.create_task(self._watch_for_hang_up(asyncio.current_task()))
        try:
            while await self._exchange():
                pass
        except _NoReplyError as error:
            self._log(error.status, error.message)
            await self._answer(error.status, error.message)
        finally:
            watching.cancel()
            self._log(0, "It ended before there was a reply.")
            self._drop_server()
        await self._client.stream.linger()

    async def _watch_for_hang_up(self, conversation: asyncio.Task[Any] | None) -> None:
        """Nothing reads the client while a reply is awaited, and a host may never answer."""
        while not self._client.stream.has_hung_up():
            await asyncio.sleep(_HANG_UP_PERIOD)
        await asyncio.sleep(_HANG_UP_PERIOD)  # it may only have finished sending
        if conversation:
            conversation.cancel()

    async def _exchange(self) -> bool:
        """Forward one request and its reply. Returns whether another may follow."""
        request = await self._read_head()
        if request is None:
            return False
        approved = await self._judge(request)
        body = None if approved.is_streamed else await self._read_whole_body()
        placeholders = self._owner.rules.placeholders()
        await self._report(placeholders, judging.path_of(request).encode(), "path")
        await self._report(placeholders, body or b"", "body")
        outgoing = judging.with_body_contained(approved.request, body)
        server, is_reused = await self._connect(approved.origin)
        upload = None
        try:
            if body is None:
                upload = asyncio.create_task(self._upload(server, server.encode(outgoing), placeholders))
            else:
                await server.send_whole(outgoing, body)
            status = await self._download(server, approved)
            if upload and status < 300:  # a host may accept a body before it has read it
                await asyncio.wait([upload])
        except streams.ClientCertificateError as error:  # TLS 1.3 says so only after the handshake
            raise _NoReplyError(502, f"{approved.origin} was not reached: {error}.") from None
        except (OSError, h11.RemoteProtocolError):  # h11's message quotes what the host sent
            if upload and upload.done() and (fault := upload.result()):
                raise fault from None
            if is_reused and self._unlogged:  # it was closing as idle, which clients know how to meet
                return False
            raise _NoReplyError(502, f"{approved.origin} hung up, or sent what is not HTTP/1.1.") from None
        finally:
            if upload:
                upload.cancel()
                await asyncio.wait([upload])
        if not server.start_again():
            self._drop_server()
        return self._client.start_again()

    async def _read_head(self) -> h11.Request | None:
        client = self._client
        if not client.http.trailing_data[0]:  # it may be idle for as long as it likes
            client.http.receive_data(await client.stream.receive())
        event = await self._read_event(HEAD_TIMEOUT)
        if not isinstance(event, h11.Request):
            return None
        if len(event.target) + sum(len(name) + len(value) for name, value in event.headers) > _LONGEST_HEAD:
            raise _NoReplyError(431, "The request's headers are too long.")  # h11 counts only while it waits for more
        return event

    async def _judge(self, request: h11.Request) -> Approved:
        method, path = request.method.decode(), judging.path_of(request)
        self._unlogged = (method, self._where(self._tls_name or self._destination.host), path)
        try:
            approved = self._owner.rules.judge(request, self._destination, self._tls_name)
        except MalformedError as error:
            raise _NoReplyError(400, f"The request {error}.") from None
        except RefusedError as error:
            await self._owner.refused(Action.REQUEST, str(error))
            raise _NoReplyError(403, f"The sandbox doesn't allow {error}.") from None
        self._unlogged = (method, self._where(approved.origin.host), path)
        return approved

    async def _report(self, placeholders: judging.Placeholders, sent: bytes, part: str) -> None:
        """The request still leaves. If the host turns it down, this is why."""
        for name in placeholders.names_in(sent):
            await self._owner.refused(Action.PLACEHOLDER, f"{name} in the {part} of a request")

    async def _connect(self, origin: Origin) -> tuple[_Peer, bool]:
        """Returns a connection to `origin`, and whether it has been used before."""
        server = self._server
        if server and origin == self._origin and server.stream.is_quiet() and not server.http.trailing_data[0]:
            return server, True
        self._drop_server()
        try:
            stream = await self._owner.dial(self._destination, origin.host, tls=self._tls_name is not None)
        except DialError as error:
            raise _NoReplyError(502, f"The sandbox's gateway {error}.") from None
        self._server, self._origin = _Peer(stream, h11.CLIENT), origin
        return self._server, False

    async def _upload(self, server: _Peer, head: bytes, placeholders: judging.Placeholders) -> _NoReplyError | None:
        """Runs beside the download, as a host may answer early. Nothing is swapped, and trailers are dropped."""
        try:
            with contextlib.suppress(OSError):  # the host has stopped reading, and its reply may say why
                await server.stream.send(head)
                while isinstance(event := await self._read_event(_BODY_TIMEOUT), h11.Data):
                    await self._report(placeholders, event.data, "body")
                    await server.stream.send(server.encode(event))
                await server.stream.send(server.encode(h11.EndOfMessage()))
        except _NoReplyError as fault:
            server.stream.interrupt()
            return fault
        return None

    async def _read_whole_body(self) -> bytes:
        body = bytearray()
        while isinstance(event := await self._read_event(_BODY_TIMEOUT), h11.Data):
            body += event.data
        return bytes(body)

    async def _read_event(self, timeout: float) -> Any:
        with _clients_faults():
            if (event := self._client.http.next_event()) is not h11.NEED_DATA:  # a timer is slow to set
                return event
            async with asyncio.timeout(timeout):
                return await self._client.next_event()

    async def _download(self, server: _Peer, approved: Approved) -> int:
        """Returns the reply's status."""
        client, scrubber = self._client, approved.scrubber
        while isinstance(reply := await server.next_event(), h11.InformationalResponse):
            if reply.status_code == 101:
                await self._relay_websocket(server, reply, approved)
                return reply.status_code
            if client.http.their_http_version == b"1.1":
                await client.stream.send(client.encode(_scrubbed(reply, scrubber)))
        inflater = _inflater(reply, approved)
        self._log(reply.status_code, approved.note)
        is_early = client.http.their_state is h11.SEND_BODY  # the rest may never come, so no request can follow
        # What has come together goes on together: each write wakes the worker.
        ready = [client.encode(_scrubbed(reply, scrubber, is_inflated=inflater is not None, is_last=is_early))]
        while not isinstance(event := server.http.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Data):
                for piece in inflater.feed(event.data) if inflater else [bytes(event.data)]:
                    ready.append(client.encode(h11.Data(scrubber.feed(piece))) if piece else b"")
                    if inflater:
                        await client.stream.send(b"".join(ready))
                        ready.clear()
            else:
                await client.stream.send(b"".join(ready))
                ready.clear()
                server.http.receive_data(await server.stream.receive())
        if inflater:
            inflater.finish()
        if held := scrubber.flush():
            ready.append(client.encode(h11.Data(held)))
        await client.stream.send(b"".join([*ready, client.encode(h11.EndOfMessage())]))
        return int(reply.status_code)

    async def _relay_websocket(self, server: _Peer, reply: h11.InformationalResponse, approved: Approved) -> None:
        """h11 takes a 101 only if the request asked for an upgrade, and none but a WebSocket's is sent."""
        client, frames = self._client, FrameScrubber(approved.scrubber)
        is_compressed = bool(approved.scrubber) and b"sec-websocket-extensions" in dict(reply.headers)
        if not judging.is_websocket(reply.headers) or approved.has_body or is_compressed:
            raise _NoReplyError(502, f"{approved.origin} switched to a protocol that was not asked for.")
        self._log(reply.status_code, approved.note)
        await client.stream.send(client.encode(_scrubbed(reply, approved.scrubber)))

        async def inward() -> None:
            await client.stream.send(frames.feed(server.http.trailing_data[0]))
            while data := await server.stream.receive():
                await client.stream.send(frames.feed(data))
            await client.stream.finish()

        async def outward() -> None:
            await server.stream.send(client.http.trailing_data[0])
            await streams.copy(client.stream, server.stream)

        await streams.together(inward(), outward())

    async def _answer(self, status: int, message: str) -> None:
        """Raises h11.LocalProtocolError if a reply has begun, and the connection is then reset."""
        client, body = self._client, json.dumps({"error": message}).encode() + b"\n"  # many tools parse any reply
        # Many clients' errors show the reason and not the body.
        reason = REFUSED_REQUEST if status == 403 else f"{HTTPStatus(status).phrase}: {message[:300].rstrip('.')}"
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        reply = h11.Response(status_code=status, reason=reason, headers=[*headers, ("Connection", "close")])
        data = client.encode(reply)
        with contextlib.suppress(h11.LocalProtocolError):  # the reply to HEAD has no body
            data += client.encode(h11.Data(body))
        await client.stream.send(data)

    def _log(self, status: int, note: str) -> None:
        if self._unlogged:
            self._owner.requested(*self._unlogged, status, note)
        self._unlogged = None

    def _where(self, name: str) -> str:
        return str(hosts.HostRule(name, self._destination.port))

    def _drop_server(self) -> None:
        if self._server:
            self._server.stream.close()
        self._server = None


@contextlib.contextmanager
def _clients_faults() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise _NoReplyError(408, "The request came too slowly.") from None
    except h11.RemoteProtocolError as error:
        fault = "has headers that are too long" if error.error_status_hint == 431 else "is not valid HTTP/1.1"
        raise _NoReplyError(error.error_status_hint, f"The request {fault}.") from None
    except OSError:
        raise _NoReplyError(400, "The request was cut short.") from None


def _scrubbed(
    reply: h11.Response | h11.InformationalResponse,
    scrubber: Scrubber,
    is_inflated: bool = False,
    is_last: bool = False,
) -> Any:
    dropped = judging.HOP_HEADERS | {b"alt-svc"}  # Alt-Svc would send the client to HTTP/2 or 3.
    if is_inflated:
        dropped |= {b"content-encoding", b"content-length"}
    kept = [(name, value) for name, value in reply.headers.raw_items() if name.lower() not in dropped]
    headers = [(scrubber.whole(name), scrubber.whole(value)) for name, value in kept]
    if is_last:
        headers.append((b"Connection", b"close"))
    if reply.status_code == 101:
        headers += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    return type(reply)(status_code=reply.status_code, reason=scrubber.whole(reply.reason), headers=headers)


def _inflater(reply: h11.Response, approved: Approved) -> inflating.Inflater | None:
    listed = b",".join(value for name, value in reply.headers if name == b"content-encoding").lower().split(b",")
    codings = [coding for coding in map(bytes.strip, listed) if coding not in inflating.NOT_CODINGS]
    has_body = approved.request.method != b"HEAD" and reply.status_code not in (204, 304)
    if not approved.scrubber or not has_body or not codings:
        return None
    if len(codings) > 1 or codings[0] not in inflating.CODINGS:
        raise _NoReplyError(502, f"{approved.origin} compressed its reply in a way that could hide a secret.")
    return inflating.Inflater()
