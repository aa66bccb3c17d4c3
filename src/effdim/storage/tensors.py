"""Large arrays in a safetensors file, read one at a time and only when asked for."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from effdim.errors import EffdimError, first_line
from effdim.storage.atomic import raise_any_os_error


@dataclass(frozen=True, eq=False)
class TensorFile(Mapping[str, np.ndarray]):
    path: Path
    identity: str  # of its run, since another may be saved to that folder meanwhile

    def __getitem__(self, key: str) -> np.ndarray:
        with self.opened() as file:
            if key not in file.keys():  # noqa: SIM118
                raise KeyError(key)
            return file.get_tensor(key)

    def __iter__(self) -> Iterator[str]:
        with self.opened() as file:
            return iter(file.keys())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            with safe_open(self.path, "np") as file:
                if (file.metadata() or {}).get("identity") != self.identity:
                    raise EffdimError(f"{self.path} now belongs to another run. Load it again.")
                yield file
        except (OSError, SafetensorError) as error:
            raise EffdimError(
                f"{self.path} is missing or damaged ({first_line(error)}). Run it again."
            ) from None


def write_tensors(path: Path, arrays: Mapping[str, np.ndarray], identity: str) -> None:
    if isinstance(arrays, TensorFile):
        with arrays.opened():
            source = arrays.path
        shutil.copyfile(source, path)
        return
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    try:
        save_file(contiguous, path, {"identity": identity})
    except SafetensorError as error:
        raise_any_os_error(error, path)
        raise
