"""The container of saved results and checkpoints: a NumPy .npz without pickles, led by a JSON header."""

import glob
import json
import os
import secrets
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pc_gpu.arrays import Array

# A zip's first member has its name after this many bytes.
_NAME_OFFSET = 30


class DamagedFileError(ValueError):
    """The file began as one of ours, and is cut short or corrupt."""


def write_archive(path: Path, kind: str, header: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Whatever happens, `path` holds either its earlier contents or all of the new ones."""
    path = Path(os.path.realpath(path))
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    members: dict[str, Any] = {f"pc-gpu-{kind}": np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}
    try:
        with partial.open("xb") as file:
            np.savez(file, **members)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except BaseException as error:
        with suppress(OSError):
            partial.unlink()
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def remove_partial_files(path: Path) -> None:
    """Those that a killed process left behind."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        partial.unlink(missing_ok=True)


def read_archive(path: Path, kind: str, newest_format: int) -> tuple[dict[str, Any], dict[str, Array]]:
    name = f"pc-gpu-{kind}"
    with path.open("rb") as file:
        start = file.read(_NAME_OFFSET + len(name))
        if not (b"PK\3\4".startswith(start[:4]) and name.encode().startswith(start[_NAME_OFFSET:])):
            raise ValueError(f"{path} is not a pc-gpu {kind}")
        file.seek(0)
        try:
            arrays = dict(np.load(file, allow_pickle=False))
            header = json.loads(arrays.pop(name).tobytes())
            is_newer = header["format"] > newest_format
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
            raise DamagedFileError(f"{path} is cut short or damaged ({error})") from None
    if is_newer:
        raise ValueError(f"{path} has format {header['format']}, from a later release of pc-gpu; upgrade to open it")
    return header, arrays
