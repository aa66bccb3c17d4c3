"""What a tracking URI names, and where its runs can be seen."""

import os
import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from effdim.errors import EffdimError, require_extra
from effdim.messages.credentials import redact

DEFAULT_URI = "sqlite:///outputs/mlflow.db"
DATABASES = ("postgresql", "mysql", "mssql")
_SQLITE = "sqlite:///"


def resolve_uri(uri: str | None) -> str:
    """Any scheme but a folder's goes to MLflow, which may have a plug-in for it."""
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_URI
    if uri.startswith(_SQLITE):
        return f"{_SQLITE}{Path(uri.removeprefix(_SQLITE)).expanduser().absolute()}"
    if uri.startswith("postgresql://") and not find_spec("psycopg2"):
        require_extra("psycopg", "postgres", "A PostgreSQL store")
        return uri.replace("://", "+psycopg://", 1)  # SQLAlchemy 2.0 would look for psycopg2
    if not re.match(r"databricks|(?!file:|sqlite:)[a-zA-Z][\w+.-]+:\D", uri):
        raise EffdimError(
            f"MLflow cannot track to {redact(uri)}.\n"
            "Use tracking.uri=sqlite:///path/to/mlflow.db, or a server's http:// address."
        )
    return uri


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def directions(uri: str, experiment_id: str, page: str) -> str:
    """How to see a page of the experiment."""
    if uri.startswith("http"):
        return f"Open:    {redact(uri).replace('***@', '').rstrip('/')}{page}"
    if uri.startswith((_SQLITE, *DATABASES)):
        beside = Path(sys.executable).with_name("mlflow")
        program = str(beside) if beside.exists() else "mlflow"
        words = [program, "ui", "--backend-store-uri", redact(uri)]
        start = f"MLFLOW_DISABLE_TELEMETRY=true {shlex.join(words)}"
        return f"MLflow:  {start}\nOpen:    http://127.0.0.1:5000{page}"
    if uri.startswith("databricks"):
        from mlflow.utils.databricks_utils import get_databricks_host_creds

        host = get_databricks_host_creds(uri).host.rstrip("/")
        return f"Open:    {host}/ml{page.removeprefix('/#')}"
    return f"MLflow:  experiment {experiment_id} at {redact(uri)}, in that service's own pages"
