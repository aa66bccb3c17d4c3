"""Fetching a text once, within limits."""

import hashlib
import re
import time
from pathlib import Path
from urllib.parse import unquote

import requests

from effdim.errors import EffdimError, first_line
from effdim.messages.credentials import redact
from effdim.messages.wording import slug
from effdim.storage.atomic import atomic_file
from effdim.storage.version import __version__

MAX_BYTES = 2 * 1024**3
SILENCE_SECONDS = 20
TOTAL_SECONDS = 1800
_NEVER_HTML = r".*\.(txt|[ct]sv|(nd)?json\w*|parquet|arrow|gz|zst|bz2|xz)"


def download(url: str, kept: Path | None, scratch: Path) -> Path:
    """The copy of `url` in `kept`, fetched if need be. Where that takes no file, `scratch` does."""
    name = slug(unquote(re.split(r"[?#]", url)[0].rpartition("/")[2]))[-100:] or "index.html"
    path = (kept or scratch) / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}-{name}"
    try:
        return path if path.exists() else _fetch(url, path)
    except requests.Timeout:
        cause = f"no answer within {SILENCE_SECONDS} s"
    except (requests.HTTPError, ValueError) as error:
        cause = first_line(error).partition(" for url")[0]
    except requests.RequestException as error:
        cause = f"the connection failed ({type(error).__name__})"
    except OSError:
        if kept is None:
            raise
        return download(url, None, scratch)
    advice = "Save a copy yourself, and add dataset.source=path/to/the/copy."
    raise EffdimError(redact(f"Could not download {url}: {cause}.\n{advice}"))


def _fetch(url: str, path: Path) -> Path:
    deadline = time.monotonic() + TOTAL_SECONDS
    headers = {"User-Agent": f"effdim/{__version__}"}
    with requests.get(url, stream=True, timeout=SILENCE_SECONDS, headers=headers) as response:
        response.raise_for_status()
        # A login or error page would otherwise be measured, and cached, as the text.
        is_page = "html" in response.headers.get("Content-Type", "")
        if is_page and re.fullmatch(_NEVER_HTML, path.name):
            raise ValueError(f"the server sent a web page, not a {path.suffix} file")
        with atomic_file(path) as file:
            if int(response.headers.get("Content-Length") or 0) > MAX_BYTES:
                raise ValueError(f"it is over the limit of {MAX_BYTES:,} bytes")
            for chunk in response.iter_content(1 << 16):
                file.write(chunk)
                if file.tell() > MAX_BYTES or time.monotonic() > deadline:
                    raise ValueError(f"it is over the limit, {MAX_BYTES:,} B or {TOTAL_SECONDS} s")
            if not file.tell():
                raise ValueError("the server sent nothing")
    return path
