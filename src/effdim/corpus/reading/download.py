"""Fetching a text once, within limits."""

import hashlib
import re
import time
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import requests

from effdim.credentials import redact
from effdim.errors import EffdimError
from effdim.storage.atomic import atomic_file
from effdim.version import __version__
from effdim.wording import slug

MAX_BYTES = 2 * 1024**3
SILENCE_SECONDS = 20
TOTAL_SECONDS = 1800
_NEVER_HTML = r".*\.(txt|[ct]sv|(nd)?json\w*|parquet|arrow|gz|zst|bz2|xz)"


def download(url: str, kept: Path | None, scratch: Path) -> Path:
    """The copy of `url` in `kept`, fetched if need be. Where that takes no file, `scratch` does."""
    try:
        name = slug(unquote(PurePosixPath(urlsplit(url).path).name))[-100:] or "index.html"
    except ValueError:
        raise _failure(url, "it is not a valid URL") from None
    path = (kept or scratch) / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}-{name}"
    try:
        if not path.exists():
            _fetch(url, path)
    except requests.Timeout:
        raise _failure(url, f"no answer within {SILENCE_SECONDS} s") from None
    except requests.RequestException as error:
        raise _failure(url, f"the connection failed ({type(error).__name__})") from None
    except OSError:
        if kept is None:
            raise
        return download(url, None, scratch)
    return path


def _fetch(url: str, path: Path) -> None:
    deadline = time.monotonic() + TOTAL_SECONDS
    too_large = _failure(url, f"it is over the limit of {MAX_BYTES:,} bytes")
    headers = {"User-Agent": f"effdim/{__version__}"}
    with requests.get(url, stream=True, timeout=SILENCE_SECONDS, headers=headers) as response:
        if not response.ok:
            raise _failure(url, f"the server answered {response.status_code} {response.reason}")
        announced = response.headers.get("Content-Length", "")
        if announced.isdigit() and int(announced) > MAX_BYTES:
            raise too_large
        # A login or error page would otherwise be measured, and cached, as the text.
        if "html" in response.headers.get("Content-Type", "") and re.fullmatch(
            _NEVER_HTML, path.name
        ):
            raise _failure(url, f"the server sent a web page, not a {path.suffix} file")
        with atomic_file(path) as file:
            for chunk in response.iter_content(1 << 16):
                file.write(chunk)
                if file.tell() > MAX_BYTES:
                    raise too_large
                if time.monotonic() > deadline:
                    raise _failure(url, f"it took over {TOTAL_SECONDS} s")
            if not file.tell():
                raise _failure(url, "the server sent nothing")


def _failure(url: str, cause: str) -> EffdimError:
    return EffdimError(
        f"Could not download {redact(url)}: {cause}.\n"
        "Save a copy yourself, and add dataset.source=path/to/the/copy."
    )
