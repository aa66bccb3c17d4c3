"""run.json in memory. A key that an earlier format lacks has a default."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, TypeVar

from effdim.settings import Settings

T = TypeVar("T")


@dataclass(frozen=True)
class ModelRecord:
    id: str
    commit: str | None
    fingerprint: str | None
    type: str
    blocks: int
    width: int
    context: int | None
    prefix_tokens: list[str]
    suffix_tokens: list[str]


@dataclass(frozen=True)
class TextRecord:
    sha256: str
    token_ids_sha256: str
    preview: str
    samples: int
    tokens: int
    longest_window: int
    skipped_records: int
    records_sha256: str | None = None
    source_sha256: str | None = None  # of its real path, which is the same however it was named


@dataclass(frozen=True)
class Record:
    format_version: int
    method_version: int
    identity: str
    created: str
    settings: Settings
    model: ModelRecord
    text: TextRecord
    versions: dict[str, str]
    device: str | None
    samples: dict[str, int]  # how many were measured, and how many cached
    timings: dict[str, float]
    warnings: list[str]
    notes: list[str]
    metrics: list[str] = field(default_factory=list)
    table_rows: dict[str, int] = field(default_factory=dict)
    extra_code: dict[str, str] = field(default_factory=dict)  # a hash of each metric's source
    training_loss: list[list[float]] = field(default_factory=list)  # pairs of step and loss


def typed(kind: type[T], values: dict[str, Any]) -> T:
    """The inverse of `dataclasses.asdict`."""
    known = {each.name: each.type for each in fields(kind)}  # type: ignore[arg-type]
    return kind(
        **{
            name: typed(inner, values[name]) if is_dataclass(inner) else values[name]  # type: ignore[arg-type]
            for name, inner in known.items()
            if name in values
        }
    )
