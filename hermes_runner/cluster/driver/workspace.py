"""The host's access to a session's workspace, which is on the session's node."""

import os
from collections.abc import Iterable
from time import monotonic
from typing import Any

from hermes_runner.cluster.driver import requests
from hermes_runner.cluster.driver.node import Node
from hermes_runner.cluster.driver.nodes import Nodes
from hermes_runner.cluster.driver.placements import Placements
from hermes_runner.errors import RunnerError
from hermes_sandbox.faults import FaultError
from hermes_sandbox.parent import waiting
from hermes_sandbox.policy import MB

_LARGEST_PIECE = 4 * MB


class RemoteWorkspace:
    def __init__(self, nodes: Nodes, placements: Placements, session: str) -> None:
        self._nodes = nodes
        self._placements = placements
        self._session = session

    def write_file(self, path: str, pieces: Iterable[bytes]) -> None:
        node, upload = self._node(), os.urandom(8).hex()
        try:
            for piece in pieces:
                for start in range(0, len(piece), _LARGEST_PIECE):
                    self._ask(node, "add_to_upload", upload, bytes(piece[start : start + _LARGEST_PIECE]))
            self._ask(node, "write_file", self._session, path, upload)
        except BaseException:
            if not self._nodes.closed:
                node.tell("drop_upload", upload)
            raise

    def read_file(self, path: str) -> bytes:
        content: bytes = self._ask(self._node(), "read_file", self._session, path)
        return content

    def list_files(self) -> list[str]:
        return list(self._ask(self._node(), "list_files", self._session))

    def _ask(self, node: Node, method: str, *arguments: object) -> Any:
        return waiting.run(requests.ask(self._nodes, node, method, *arguments))

    def _node(self) -> Node:
        if self._nodes.closed:
            raise RunnerError("This process has left the cluster.")
        placement, deadline = self._placements.of(self._session), monotonic() + self._nodes.queue_timeout

        def check() -> None:
            if self._nodes.closed or (monotonic() > deadline and self._nodes.expected):
                raise RunnerError("A node that may have the session's workspace isn't answering. Try again later.")

        try:
            node = waiting.run(self._placements.find(placement, check))
        except FaultError as error:
            raise RunnerError(f"The session's workspace can't be reached: {error.fault.detail}.") from None
        if placement.owes_error:
            placement.owes_error = False
            raise RunnerError(f"{placement.loss} Write its files again.")
        return node
