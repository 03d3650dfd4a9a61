"""One worker's way out. It decides whether each connection is read as HTTP, or only relayed."""

import asyncio
import contextlib
import socket
from typing import Protocol

from hermes_sandbox.faults import MAX_TARGET, Action
from hermes_sandbox.gateway import authority, dialing, forwarding, streams
from hermes_sandbox.gateway.judging import Rules
from hermes_sandbox.gateway.streams import Stream
from hermes_sandbox.network import proxies
from hermes_sandbox.network.routing import Destination
from hermes_sandbox.protocol import gateway_messages as messages

_TLS_HANDSHAKE = b"\x16"
_LONGEST_METHOD = 32


class Reporter(Protocol):
    def report(self, message: messages.Message) -> None: ...
    async def report_refusal(self, message: messages.Refused) -> None: ...


class Route:
    def __init__(self, order: messages.NewRoute, issuer: authority.Authority, reporter: Reporter) -> None:
        self.rules = Rules(order.egress)
        self._order = order
        self._proxy = proxies.parse(order.egress.proxy) if order.egress.proxy else None
        self._issuer = issuer
        self._reporter = reporter

    async def serve(self, connection: socket.socket, destination: Destination) -> None:
        client = Stream(connection)
        try:
            await self._serve(client, destination)
            client.close()
        except dialing.DialError as error:
            self._remark(str(error))
        except Exception:  # The message of any exception here may quote a secret.
            pass
        finally:
            client.reset()

    def turn_away(self, connection: socket.socket) -> None:
        Stream(connection).reset()
        most = self._order.max_connections
        self._remark(
            f"had a connection reset, as it has {most} through its gateway already. To allow more, raise open_files"
        )

    async def _serve(self, client: Stream, destination: Destination) -> None:
        rules, port = self.rules, destination.port
        may_be_ours = destination.is_ruled or any(rules.intercepts(name, port) for name in destination.names)
        if not may_be_ours and not rules.schemes_at(port):
            return await self._relay(client, destination, destination.host)
        first = await client.receive()
        client.put_back(first)
        tls_name = None
        if first.startswith(_TLS_HANDSHAKE):
            async with asyncio.timeout(forwarding.HEAD_TIMEOUT):
                tls_name = await authority.server_name(client) or destination.host
                may_be_ours = destination.is_ruled or rules.intercepts(tls_name, port)  # hosts can share an address
                if may_be_ours:
                    await client.start_tls(self._issuer.context_for(tls_name))
        elif "http" in rules.schemes_at(port):  # in plain HTTP, any request of the connection can name any host
            may_be_ours = True
        if may_be_ours:
            is_not_http = tls_name is None and first.strip() and not first.lstrip()[:1].isalpha()
            if is_not_http and (names := rules.secrets_of(destination)):
                await self.refused(Action.PLACEHOLDER, f"{' or '.join(names)} over a connection that isn't HTTP")
            return await forwarding.Forwarder(self, client, destination, tls_name).run()
        return await self._relay(client, destination, destination.called(tls_name))

    async def _relay(self, client: Stream, destination: Destination, name: str) -> None:
        with contextlib.closing(await self.dial(destination, name, tls=False)) as server:
            await streams.together(streams.copy(client, server), streams.copy(server, client))

    async def dial(self, destination: Destination, name: str, tls: bool) -> Stream:
        return await dialing.dial(destination, name, self._proxy, self._order.authorities if tls else None)

    async def refused(self, action: Action, target: str) -> None:
        await self._reporter.report_refusal(messages.Refused(self._order.route, action.value, target[:MAX_TARGET]))

    def requested(self, method: str, host: str, path: str, status: int, note: str) -> None:
        details = (method[:_LONGEST_METHOD], host[:MAX_TARGET], path[:MAX_TARGET], status, note[:MAX_TARGET])
        self._reporter.report(messages.Requested(self._order.route, *details))

    def _remark(self, text: str) -> None:
        self._reporter.report(messages.Remarked(self._order.route, text))
