"""Finding the secrets in URIs, to keep them out of whatever is shown or stored."""

import re
from collections.abc import Callable

MASK = "***"

# A database's password may hold a slash. In a web address, a slash ends the host.
_USER_INFO = re.compile(r"(?<=://)(?:[^/\s:]+:(?!\d+/)(?:(?!://)\S)+|[^/\s]+)(?=@)")
_QUERY_SECRET = re.compile(
    r"([?&](?!viewStateShareKey=)[\w.-]*(?:password|passwd|pwd|secret|token|key|signature|sig|credential|auth)=)"
    r"([^&\s'\"]+)",
    re.IGNORECASE,
)


def replace_secrets(text: str, substitute: Callable[[str], str]) -> str:
    text = _USER_INFO.sub(lambda match: substitute(match[0]), text)
    return _QUERY_SECRET.sub(lambda match: match[1] + substitute(match[2]), text)


def redact(text: str) -> str:
    return replace_secrets(text, lambda _: MASK)
