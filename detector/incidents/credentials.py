"""librdkafka's security properties, as Faust's own Kafka client takes them."""

import ssl
from collections.abc import Mapping

import faust

from detector.errors import InputError

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")


def credentials_of(properties: Mapping[str, str]) -> faust.SASLCredentials | faust.SSLCredentials | None:
    protocol = properties.get("security.protocol", "plaintext").lower()
    context = _tls(properties) if protocol.endswith("ssl") else None
    if not protocol.startswith("sasl"):
        return faust.SSLCredentials(context) if context else None
    mechanism = properties.get("sasl.mechanism", properties.get("sasl.mechanisms", "GSSAPI")).upper()
    if mechanism not in _MECHANISMS:
        raise InputError(f"`incidents` logs in with {', '.join(_MECHANISMS)} or a client certificate, not {mechanism}")
    username, password = properties.get("sasl.username"), properties.get("sasl.password")
    return faust.SASLCredentials(username=username, password=password, ssl_context=context, mechanism=mechanism)


def _tls(properties: Mapping[str, str]) -> ssl.SSLContext:
    if any(name in properties for name in ("ssl.keystore.location", "ssl.key.pem")):
        raise InputError("`incidents` takes a client certificate from ssl.certificate.location and ssl.key.location")
    context = ssl.create_default_context(cafile=properties.get("ssl.ca.location"), cadata=properties.get("ssl.ca.pem"))
    context.check_hostname = properties.get("ssl.endpoint.identification.algorithm", "https").lower() != "none"
    if properties.get("enable.ssl.certificate.verification", "true").lower() == "false":
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate := properties.get("ssl.certificate.location"):
        context.load_cert_chain(certificate, properties.get("ssl.key.location"), properties.get("ssl.key.password"))
    return context
