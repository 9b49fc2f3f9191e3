"""What ports are known for. A port is one signal among others, and never an exemption."""

from collections.abc import Iterable

import numpy as np

from detector.flows.batch import TCP
from detector.flows.home import Direction
from detector.flows.networks import Networks


class Ports:
    def __init__(self, numbers: Iterable[int]) -> None:
        self._is_listed = np.zeros(65_537, bool)  # the last stands for an unknown port, -1
        self._is_listed[list(numbers)] = True

    def hold(self, records: np.ndarray) -> np.ndarray:
        """For each record, whether its destination port is one of them."""
        return self._is_listed.take(records["dst_port"], mode="wrap")


SHELLS = {21: "FTP", 22: "SSH", 23: "Telnet", 2222: "SSH", 3389: "RDP", 5900: "VNC"}
MAILBOXES = {110: "POP3", 143: "IMAP", 993: "IMAP", 995: "POP3"}
DATABASES = {1433: "SQL Server", 3306: "MySQL", 5432: "PostgreSQL"}
LOGINS = SHELLS | MAILBOXES | DATABASES

ADMINISTRATION = Ports((22, 23, 135, 139, 445, 3389, 5900, 5985, 5986))
DIRECTORY = Ports((88, 389, 636))  # Kerberos and LDAP
EVERYDAY = Ports((21, 22, 25, 53, 80, 123, 443, 465, 587, 853, 1883, 3478, 5222, 5223, 5228, 8883, *MAILBOXES))
"""The web, mail, name and time services, and the push services of phones and devices."""
_PROXIES = (1080, 3128, 8118)  # 8080 is more often an application
INFRASTRUCTURE = Ports((53, 88, 123, 389, 514, 636, 1521, 6379, 8080, 11211, 27017, *_PROXIES, *DATABASES))
"""Servers that a whole network leans on, and that get a connection for each small task."""
PUBLIC_RESOLVERS = Networks(
    [
        *("8.8.8.8", "8.8.4.4", "2001:4860:4860::/64", "1.1.1.0/24", "1.0.0.0/24", "2606:4700:4700::/64"),
        *("9.9.9.0/24", "149.112.112.0/24", "208.67.220.0/22", "114.114.114.114", "223.5.5.5"),
    ]
)
"""Devices have these built in, and may ask them for a single name all day."""
_LOGIN = Ports(LOGINS)
_PROXY = Ports(_PROXIES)


def is_login(seen: np.ndarray) -> np.ndarray:
    is_answered = ~(seen["is_failed"] | seen["is_unconfirmed"])
    return _LOGIN.hold(seen) & (seen["protocol"] == TCP) & is_answered


def is_to_proxy(records: np.ndarray) -> np.ndarray:
    return _PROXY.hold(records) & (records["direction"] == Direction.INTERNAL)
