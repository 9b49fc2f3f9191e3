"""Chat, mail, syslog and webhooks for people, through Apprise."""

import hashlib
import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from detector.errors import InputError
from driftgate.delivery.retrying import REFUSED_TRIES, REFUSING_STATUSES, NotTakenError

_MOST_CHARACTERS = 400
_MARKUP = re.compile(r"[^A-Za-z0-9 .,:;()\[\]%'+-]|(?<=\])\(")
"""All that a chat could read as a mention, a link or a style. A title's own words need none of it."""
_APPRISE_KEY = re.compile(r"[-+:]|(verify|method|cto|rto)=")
"""In a plain webhook's query, what is meant for Apprise."""

# Apprise says only that it failed. Its log says how.
_SOME_TOOK_IT = re.compile(r"^Sent |^SMTP recipient .* was refused", re.MULTILINE)
_REFUSAL = re.compile(rf"error=({'|'.join(map(str, REFUSING_STATUSES))})\b|\(55\d, b")
_OUTAGE = re.compile(r"connection error|error=(5\d\d|408|429)\b|\(4\d\d, b", re.IGNORECASE)
_SOCKET_CAUSE = re.compile(r"\[Errno -?\d+\] [\w ]+|timed out|certificate verify failed|\(\d{3}, b[^)]*\)")
_SHORTEST_SECRET = 5


@dataclass(frozen=True)
class Receiver:
    name: str
    """For the log. The URL holds secrets."""
    url: str = field(repr=False)
    client: Any = field(repr=False, compare=False)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.url.encode()).hexdigest()[:16]

    def send(self, title: str, body: str, kind: str = "warning") -> None:
        result = self.client.notify(body, title, kind, body_format="text", log_level=logging.DEBUG)
        if not result:
            entries = list(result.logs())
            raise NotTakenError(self._cause(entries), self._tries(entries))

    def _tries(self, entries: list[Any]) -> float:
        said = "\n".join(each.message for each in entries if each.level != "DEBUG" or _is_of_socket(each))
        if _SOME_TOOK_IT.search(said):  # they would get it again
            return 1
        some_may_have_it = len(self.client[0]) > 1 and not _OUTAGE.search(said)
        return REFUSED_TRIES if some_may_have_it or _REFUSAL.search(said) else math.inf

    def _cause(self, entries: list[Any]) -> str:
        causes = [each.message.rstrip(".") for each in entries if each.level in ("WARNING", "ERROR")]
        causes += [cause for each in entries if _is_of_socket(each) for cause in _SOCKET_CAUSE.findall(each.message)]
        text = "; ".join(dict.fromkeys(causes)) or "it gave no reason"
        for secret in _secrets_in(self.url):
            text = text.replace(secret, "...")
        return text[:_MOST_CHARACTERS]


def receivers_of(urls: Sequence[str]) -> list[Receiver]:
    if not urls:
        return []
    try:
        import apprise
        from apprise import AppriseResult  # noqa: F401  # an older Apprise keeps its causes to itself
    except ImportError:
        raise InputError("notifications need the notify extra: run pip install '.[notify]'") from None
    for noisy in ("apprise", "urllib3"):  # they quote URLs
        logging.getLogger(noisy).propagate = False
    logging.getLogger("apprise").setLevel(logging.DEBUG)  # or a result's log would lack the cause
    receivers = []
    for number, url in enumerate(dict.fromkeys(urls), 1):
        client = apprise.Apprise()
        if not ((plugin := client.instantiate(url) or client.instantiate(_as_json_url(url))) and client.add(plugin)):
            raise InputError(
                f"receiver {number} is no Apprise URL, such as slack://..., mailto://... or json://HOST/PATH"
            )
        receivers.append(Receiver(f"receiver {number} ({client[0].service_name})", url, client))
    return receivers


def as_text(text: str) -> str:
    return _MARKUP.sub(" ", text[:_MOST_CHARACTERS])


def _as_json_url(url: str) -> str:
    """Apprise calls a plain webhook json://, and passes on only those keys of its query that begin with a dash."""
    address, mark, query = re.sub(r"^http", "json", url, count=1).partition("?")
    pairs = [pair if _APPRISE_KEY.match(pair) else f"-{pair}".replace("+", "%20") for pair in query.split("&") if pair]
    return address + mark + "&".join(pairs)


def _is_of_socket(entry: Any) -> bool:
    return entry.message.startswith("Socket Exception")


def _secrets_in(url: str) -> list[str]:
    """Any word of it but a mail's addresses, the longest first."""
    scheme_and_host, rest = re.findall(r"^(?:\w+://)?([^/?]*)(.*)", url, re.DOTALL)[0]
    rest = re.sub(r"(?<=[/,])[^/?&=,]+@[^/?&=,]+|\b(from|to|cc|bcc)=[^&]*", "", rest)
    words = re.split(r"[/?&=:@,]", f"{scheme_and_host}/{rest}")
    secrets = {form for word in words for form in (word, unquote(word)) if len(form) >= _SHORTEST_SECRET}
    return sorted(secrets, key=len, reverse=True)
