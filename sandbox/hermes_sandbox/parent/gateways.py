"""A runner's gateways, one for each sandbox that needs one, and the bundles of authorities that workers trust."""

import os
import re
import shlex
import ssl
from collections.abc import Callable
from dataclasses import replace
from time import monotonic

import certifi

from hermes_sandbox.faults import Cause, Fault, FaultError, start_failure
from hermes_sandbox.network import http_rules
from hermes_sandbox.parent import java_trust_store
from hermes_sandbox.parent.gateway_link import GatewayLink
from hermes_sandbox.parent.waiting import Steps, Wait
from hermes_sandbox.parent.worker import UndeliveredError, Worker
from hermes_sandbox.policy import BUNDLE_VARIABLE, Egress, Policy, Routing
from hermes_sandbox.protocol.order import Order
from hermes_sandbox.storage.scratch import Scratch
from hermes_sandbox.system import descriptors, native

_START_TIMEOUT = 30.0
_PAUSE = 0.005
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
# Most of these replace a client's usual authorities, so a bundle has those too.
_BUNDLE_VARIABLES = (
    *(BUNDLE_VARIABLE, "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "DENO_CERT", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "PIP_CERT"),
    *("HTTPLIB2_CA_CERTS", "CARGO_HTTP_CAINFO"),
)


class Gateways:
    def __init__(self, scratch: Scratch, is_wanted: Callable[[str], bool]) -> None:
        """A gateway that has no worker ends, unless its sandbox `is_wanted`."""
        self._is_wanted = is_wanted
        self._scratch = scratch
        self._held: list[int] = []  # the lock on that folder, once it is made
        self._links: dict[str, GatewayLink] = {}  # by sandbox
        self._bundles: dict[str, str] = {}  # paths, by what each adds to the usual authorities
        self._closed = False
        self._lock = native.Lock()

    def send_order(self, worker: Worker, order: Order) -> Steps[None]:
        """Send it with what the worker needs for `egress` and `ca_bundle`. Raises FaultError or UndeliveredError."""
        policy, egress = order.policy, order.policy.egress
        try:
            if egress is None:
                worker.link.send(order._replace(policy=self._trusting(policy, policy.ca_bundle)))
                return
            gateway = yield from self._ready_gateway(worker.sandbox)
            own = gateway.certificate if egress.secrets or egress.http else ""
            policy = replace(self._trusting(policy, own + policy.ca_bundle), routing=_routing(egress))
            route = gateway.add_route(worker, egress, self._bundle(policy.ca_bundle))
            try:
                worker.link.send(order._replace(policy=policy), passing=(route,))
            finally:
                descriptors.close(route)
        except ConnectionError:  # the gateway has just been killed
            raise UndeliveredError from None
        except OSError as error:
            raise FaultError(Fault(start_failure(error), f"its gateway or its bundle failed: {error}")) from None

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for link in self._links.values():
            link.close()
        self._scratch.remove()
        while self._held:
            descriptors.close(self._held.pop())

    def _ready_gateway(self, sandbox: str) -> Steps[GatewayLink]:
        with self._lock:
            self._check_open()
            if sandbox not in self._links or self._links[sandbox].failure:
                self._links[sandbox] = GatewayLink(lambda: self._is_wanted(sandbox))
            link = self._links[sandbox]
        deadline = monotonic() + _START_TIMEOUT
        while not link.certificate:
            self._check_open()
            if link.failure or monotonic() > deadline:
                reason = link.failure or "it did not answer"
                link.kill()  # The next worker will get a new gateway.
                raise FaultError(Fault(Cause.NO_START, f"the gateway for secrets, http and proxy failed: {reason}"))
            yield Wait(_PAUSE)
        return link

    def _trusting(self, policy: Policy, authorities: str) -> Policy:
        if not authorities:
            return policy
        path = self._bundle(authorities)
        store = path + java_trust_store.SUFFIX
        # Of two options the later wins, so a trust store that the operator names is kept.
        java = shlex.quote(f"-Djavax.net.ssl.trustStore={store}") + " " + policy.env.get("JAVA_TOOL_OPTIONS", "")
        env = {**policy.env, **dict.fromkeys(_BUNDLE_VARIABLES, path), "JAVA_TOOL_OPTIONS": java}
        return replace(policy, read=(*policy.read, path, store), env=env)

    def _bundle(self, authorities: str) -> str:
        with self._lock:
            self._check_open()
            if not self._held:
                self._held = descriptors.adopt(self._scratch.create())
            if authorities not in self._bundles:
                path = os.path.realpath(f"{self._scratch.root}/authorities-{len(self._bundles)}.pem")
                certificates = dict.fromkeys(_CERTIFICATE.findall(authorities + _usual_authorities()))
                with open(path, "w", encoding="ascii") as file:
                    file.writelines(f"{certificate}\n" for certificate in certificates)
                with open(path + java_trust_store.SUFFIX, "wb") as store:
                    store.write(java_trust_store.encode(list(map(ssl.PEM_cert_to_DER_cert, certificates))))
                self._bundles[authorities] = path
            return self._bundles[authorities]

    def _check_open(self) -> None:
        if self._closed:
            raise FaultError(Fault(Cause.CANCELLED))


def _routing(egress: Egress) -> Routing:
    secret_hosts = tuple(host for secret in egress.secrets for host in secret.hosts)
    ruled_hosts = tuple(dict.fromkeys(str(http_rules.parse_rule(rule).host_rule) for rule in egress.http))
    return Routing(secret_hosts, ruled_hosts, bool(egress.proxy), egress.no_proxy)


def _usual_authorities() -> str:
    """Both the system's certificates and certifi's, since clients differ in which they trust."""
    paths = (ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM_BUNDLES, certifi.where())
    texts = []
    for path in dict.fromkeys(map(os.path.realpath, paths)):
        if os.access(path, os.R_OK):
            with open(path, encoding="ascii", errors="ignore") as file:
                texts.append(file.read())
    return "".join(texts)
