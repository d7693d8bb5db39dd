"""The saved model: JSON with a format version and a checksum.

Format 3 is the fields of the records, with a tag on each part that can be of several kinds. So a
new part, or a new field with a default, needs no new format. Earlier formats are converted.
"""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, dataclass, fields, is_dataclass
from functools import cache
from hashlib import sha256
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec
import numpy as np

from copulavb.atomic import replacing
from copulavb.columnar import Columnar
from copulavb.model import format_1, format_2
from copulavb.model.record import Lazy, Model
from copulavb.model.regressions import Regressions
from copulavb.tagged import Tagged, by_tag

FORMAT, VERSION = "copulavb model", 3
# Both are slow, and are asked for at each of a wide model's many records.
_fields: Callable[[type], tuple[Field, ...]] = cache(fields)
_name = cache(attrgetter("name"))


@dataclass(frozen=True)
class Saved:
    estimator: str
    parameters: dict[str, Any]
    feature_names: list[str] | None
    model: Model | None
    metadata: dict[str, Any]
    regressions: Regressions | None = None  # in place of the model


def write(
    path: str | PathLike[str],
    estimator: str,
    parameters: Mapping[str, Any],
    names: list[str] | None,
    model: Model | Regressions,
    metadata: Mapping[str, Any],
) -> None:
    plain = {name: _plain_parameter(value) for name, value in parameters.items()}
    table, lines = (model, None) if isinstance(model, Model) else (None, model)
    content = _state(Saved(estimator, plain, names, table, dict(metadata), lines))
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
        if version == 3:
            _refuse_unknown_fields(document, saved := _converted(document, Saved))
            return saved
        file = _converted(document, format_2.File if version == 2 else format_1.File)
        file = file if version == 2 else format_1.migrated(file)
        model = format_2.converted(file.model)
        return Saved(file.estimator, file.parameters, file.feature_names, model, file.metadata)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    except _Unknown as error:
        raise ValueError(f"{path} has {error}, from a newer copulavb. Upgrade copulavb.") from None


class _Unknown(Exception):
    """A part or a field that this release lacks. To leave it out would change the answers."""


def _refuse_unknown_fields(state: Any, record: Any) -> None:
    record = record.value if isinstance(record, Lazy) else record
    if is_dataclass(record):
        known = {field.name for field in _fields(type(record))}
        for name in state.keys() - {"tag"}:
            if name not in known:
                raise _Unknown(f"the field {name!r}")
            _refuse_unknown_fields(state[name], getattr(record, name))
    elif isinstance(record, list | tuple):
        for pair in zip(state, record, strict=True):
            _refuse_unknown_fields(*pair)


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
    if isinstance(value, list | tuple):
        return list(map(_plain_parameter, value))
    return np.asarray(value).tolist()


def _state(value: Any) -> Any:
    """As JSON values. JSON has no infinity or NaN, so they are the strings "inf" and "nan"."""
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else str(value)
    if type(value) in (int, str, bool):  # a wide model has these by the hundred thousand
        return value
    if isinstance(value, Lazy):
        return _state(value.value)
    if is_dataclass(value):
        state: dict[str, Any] = {"tag": value.tag} if isinstance(value, Tagged) else {}
        for field in _fields(type(value)):
            own = getattr(value, field.name)
            # A field at its default is left out, so that a release without it opens the file.
            if field.default is MISSING or isinstance(own, np.ndarray) or own != field.default:
                state[field.name] = _state(own)
        return state
    if isinstance(value, np.ndarray):
        values = value.ravel().tolist()
        values = values if np.isfinite(value).all() else _state(values)
        return {"type": _name(value.dtype), "shape": list(value.shape), "values": values}
    if isinstance(value, dict):
        return {str(key): _state(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Columnar):
        return [_state(item) for item in value]
    return value.item() if isinstance(value, np.generic) else msgspec.to_builtins(value)


def _decode(kind: Any, value: Any) -> Any:
    if get_origin(kind) is Lazy:
        return Lazy.of(_converted(value, *get_args(kind)))
    if isinstance(kind, type) and issubclass(kind, Tagged):
        if value["tag"] not in by_tag(kind):
            raise _Unknown(f"the part {value['tag']!r}")
        return _converted(value, by_tag(kind)[value["tag"]])
    return np.array(value["values"], dtype=value["type"]).reshape(value["shape"])
