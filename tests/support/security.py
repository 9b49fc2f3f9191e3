"""A SASL_SSL listener for the test broker, with a certificate made for the occasion."""

from dataclasses import dataclass

import trustme
from cryptography.hazmat.primitives import serialization

from driftgate.brokers.apache import free_port

PASSWORD = "correct-horse-battery"


@dataclass
class Secured:
    address: str
    broker_settings: dict
    authority: str

    def flags(self, password=PASSWORD, user="analyst"):
        properties = {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "PLAIN",
            "sasl.username": user,
            "sasl.password": password,
            "ssl.ca.location": self.authority,
        }
        return ["-b", self.address, *(f"-X{name}={value}" for name, value in properties.items())]


def secure_listener(folder):
    authority, address = trustme.CA(), f"127.0.0.1:{free_port()}"
    authority.cert_pem.write_to_path(folder / "authority.pem")
    issued = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "broker.pem").write_bytes(key + issued.cert_chain_pems[0].bytes())
    settings = {
        "listeners": f"SASL_SSL://{address}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": (folder / "broker.pem").as_posix(),
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            "org.apache.kafka.common.security.plain.PlainLoginModule required "
            f'user_analyst="{PASSWORD}" user_limited="{PASSWORD}";'
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:analyst",
    }
    return Secured(address, settings, str(folder / "authority.pem"))
