"""The certificate authority that one sandbox's workers trust. Its key is never written anywhere."""

import contextlib
import datetime
import functools
import os
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from hermes_sandbox.gateway.streams import Stream
from hermes_sandbox.network import hosts
from hermes_sandbox.policy import KB

_PEM = serialization.Encoding.PEM
_LONGEST_HELLO = 64 * KB
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    key_cert_sign=True,
    crl_sign=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"hermes-runner gateway {os.urandom(6).hex()}")
        own = self._draft(self._name, self._key).add_extension(x509.BasicConstraints(True, 0), critical=True)
        self.certificate = self._sign(own.add_extension(_SIGNS_CERTIFICATES, critical=True)).decode()
        self.context_for = functools.lru_cache(maxsize=256)(self._new_context)

    def _new_context(self, host: str) -> ssl.SSLContext:
        key, address = ec.generate_private_key(ec.SECP256R1()), hosts.parse_address(host)
        names = x509.SubjectAlternativeName([x509.IPAddress(address) if address else x509.DNSName(host)])
        draft = self._draft(_name(host[:64]), key).add_extension(names, critical=False)
        draft = draft.add_extension(x509.BasicConstraints(False, None), critical=True)
        draft = draft.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.set_alpn_protocols(["http/1.1"])
        with open(os.memfd_create("certificate"), "wb", buffering=0) as file:  # `ssl` loads only from a path
            file.write(private + self._sign(draft))
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context

    def _draft(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        """Begin a certificate with both key identifiers, which Python requires from 3.13 on."""
        now = datetime.datetime.now(datetime.UTC)
        return (
            x509.CertificateBuilder()
            .issuer_name(self._name)
            .subject_name(subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(days=1))
            .not_valid_after(now + datetime.timedelta(days=3650))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )

    def _sign(self, draft: x509.CertificateBuilder) -> bytes:
        return draft.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


async def server_name(client: Stream) -> str | None:
    """The name that a TLS client asks for, as OpenSSL reads it. The stream is left as it was."""
    names: list[str | None] = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # with no certificate, so the handshake fails after the hello
    context.sni_callback = lambda _, name, __: names.append(name)
    incoming, hello = ssl.MemoryBIO(), b""
    tls = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    with contextlib.suppress(ssl.SSLError):
        while not names and len(hello) < _LONGEST_HELLO and (data := await client.receive()):
            hello += data
            incoming.write(data)
            with contextlib.suppress(ssl.SSLWantReadError):
                tls.do_handshake()
    client.put_back(hello)
    return hosts.normal_name(names[0]) if names and names[0] else None
