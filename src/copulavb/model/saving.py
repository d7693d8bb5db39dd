"""The saved model: JSON with a format version and a checksum. Each format has its own file."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec
import numpy as np

from copulavb.atomic import replacing
from copulavb.model import format_1, format_2, format_3
from copulavb.model.record import Lazy, Model

FORMAT, VERSION = "copulavb model", 3


@dataclass(frozen=True)
class Saved:
    """Its records have the fields of the newest format. A test fails if they drift apart."""

    estimator: str
    parameters: dict[str, Any]
    feature_names: list[str] | None
    model: Model
    metadata: dict[str, Any]


def write(
    path: str | PathLike[str],
    estimator: str,
    parameters: Mapping[str, Any],
    names: list[str] | None,
    model: Model,
    metadata: Mapping[str, Any],
) -> None:
    plain = {name: _plain_parameter(value) for name, value in parameters.items()}
    saved = Saved(estimator, plain, names, model, dict(metadata))
    file = _converted(msgspec.to_builtins(saved, enc_hook=_encode, str_keys=True), format_3.File)
    content = _spell_out(msgspec.to_builtins(file, enc_hook=_encode, str_keys=True))
    document = {"format": FORMAT, "version": VERSION, "sha256": _digest(content), **content}
    with replacing(Path(path)) as temporary:
        temporary.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")


def read(path: str | PathLike[str]) -> Saved:
    try:
        document = json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged or is not a saved model: {error}") from None
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise ValueError(f"{path} is not a model saved by copulavb.")
    version = document.pop("version", None)
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, from a newer copulavb; this one reads up to "
            f"{VERSION}. Upgrade copulavb."
        )
    if version not in (1, 2, 3) or document.pop("sha256", None) != _digest(document):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")
    try:
        if version == 1:
            file = format_1.migrated(_converted(document, format_1.File))
        elif version == 2:
            file = _converted(document, format_2.File)
            format_3.with_atoms(file.model)
        else:
            file = _converted(document, format_3.File)
        return _converted(msgspec.to_builtins(file, enc_hook=_encode, str_keys=True), Saved)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _converted(values: Any, schema: Any) -> Any:
    return msgspec.convert(values, schema, strict=False, dec_hook=_decode, str_keys=True)


def _digest(content: dict[str, Any]) -> str:
    """A checksum of the values, which re-indenting the file does not change."""
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _plain_parameter(value: Any) -> Any:
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None
    if isinstance(value, Mapping):  # as pairs, since JSON's keys could not be column numbers
        return {"pairs": [[_plain_parameter(key), item] for key, item in value.items()]}
    return np.asarray(value).tolist()


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"type": value.dtype.name, "shape": value.shape, "values": value.ravel().tolist()}
    if isinstance(value, Lazy):
        return value.value
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"A {type(value).__name__} cannot be saved as JSON.")


def _decode(kind: Any, value: Any) -> Any:
    if get_origin(kind) is Lazy:
        made = _converted(value, *get_args(kind))
        return Lazy(lambda: made)
    return np.array(value["values"], dtype=value["type"]).reshape(value["shape"])


def _spell_out(value: Any) -> Any:
    """JSON has no infinity or NaN, so they are written as the strings "inf" and "nan"."""
    if isinstance(value, dict):
        return {key: _spell_out(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spell_out(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
