"""Read `[tool.builddoctor]` into options."""

import difflib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from builddoctor.model.english import listing, nearest
from builddoctor.model.errors import UsageError
from builddoctor.model.findings import Severity
from builddoctor.model.options import Expectations, Ignore, Options
from builddoctor.model.unchecked import Omitted

MISSPELT_RATIO = 0.8
# A value, its key and the file's directory, to the option's value.
Reader = Callable[[Any, str, Path], Any]


def load_options(config: str | os.PathLike[str] | None = None) -> Options:
    """The options in a file; by default, the nearest pyproject.toml at or above here."""
    path = Path(config) if config is not None else _nearest_pyproject()
    if path is None:
        return Options()
    document = _read_toml(path)
    try:
        table = _own_table(document, path, required=config is not None)
        _require_known(table, KEYS, "key")
        values = {
            KEYS[key][0]: KEYS[key][1](value, key, path.parent) for key, value in table.items()
        }
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    return Options(config_label=path.as_posix(), **values)


def _nearest_pyproject() -> Path | None:
    here = Path.cwd()
    for directory in (here, *here.parents):
        if (directory / "pyproject.toml").is_file():
            return Path(os.path.relpath(directory / "pyproject.toml"))
        if (directory / ".git").exists():
            break
    return None


def _read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8, as TOML must be; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error


def _own_table(document: dict[str, Any], path: Path, *, required: bool) -> Mapping[str, Any]:
    tools = _table(document.get("tool", {}), "tool")
    if "builddoctor" in tools:
        return _table(tools["builddoctor"], "tool.builddoctor")
    for name in tools:
        if difflib.SequenceMatcher(None, name.lower(), "builddoctor").ratio() >= MISSPELT_RATIO:
            raise UsageError(f"unknown table [tool.{name}]; did you mean [tool.builddoctor]?")
    for name, table in document.items():
        if name == "builddoctor" or (
            isinstance(table, dict) and "builddoctor" in table and name in ("tools", "Tool")
        ):
            spelt = name if name == "builddoctor" else f"{name}.builddoctor"
            raise UsageError(f"unknown table [{spelt}]; did you mean [tool.builddoctor]?")
    if path.name != "pyproject.toml" and "tool" not in document:
        return document
    if required:
        raise UsageError("it has no [tool.builddoctor] table")
    return {}


def _require_known(names: Iterable[str], known: Iterable[str], what: str) -> None:
    choices = list(known)
    for name in names:
        if name not in choices:
            hint = nearest(name, choices) or f"; choose from {listing(choices, 30)}"
            raise UsageError(f"unknown {what} '{name}'{hint}")


def _table(value: Any, key: str) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{key} must be a table")
    return value


def _string(value: Any, key: str, _: Path | None = None) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"{key} must be a non-empty string, not {value!r}")
    return value.strip()


def _strings(value: Any, key: str, _: Path) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    return tuple(_string(item, f"each of {key}") for item in items)


def _path(value: Any, key: str, base: Path) -> Path:
    return base / _string(value, key).replace("\\", "/")


def _paths(value: Any, key: str, base: Path) -> tuple[Path, ...]:
    return tuple(_path(item, key, base) for item in _strings(value, key, base))


def _flag(value: Any, key: str, _: Path) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{key} must be true or false, not {value!r}")
    return value


def _seconds(value: Any, key: str, _: Path) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e6:
        raise UsageError(f"{key} must be a positive number of seconds, not {value!r}")
    return float(value)


def _severity(value: Any, key: str, _: Path) -> Severity:
    _require_known([_string(value, key)], Severity, f"severity for {key}:")
    return Severity(value.strip())


def _dependency_choice(value: Any, key: str, _: Path) -> str:
    _require_known([_string(value, key)], ("newest", "lowest"), f"choice for {key}:")
    return _string(value, key)


def _severities(value: Any, key: str, base: Path) -> dict[str, Severity]:
    return {rule: _severity(level, rule, base) for rule, level in _table(value, key).items()}


def _expectations(value: Any, key: str, base: Path) -> Expectations:
    names = {name.replace("_", "-"): name for name in vars(Expectations())}
    _require_known(_table(value, key), names, f"key in {key}:")
    return Expectations(**{names[x]: _strings(item, x, base) for x, item in value.items()})


def _ignores(value: Any, key: str, _: Path) -> tuple[Ignore, ...]:
    shape = (
        'each ignore must be a table: { rule = "...", path = "...", reason = "..." }, or with check'
    )
    entries = []
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, dict):
            raise UsageError(shape)
        _require_known(item, ("rule", "check", "path", "op", "reason"), "key in an ignore:")
        if ("rule" in item) == ("check" in item):
            raise UsageError(shape)
        rule = _string(item.get("rule", item.get("check")), "an ignore's rule or check")
        _require_known([rule] if "check" in item else [], Omitted, "check in an ignore:")
        if "reason" not in item:
            raise UsageError(f"the ignore for {rule} needs a reason")
        path = _string(item["path"], "path").replace("\\", "/") if "path" in item else None
        reason = _string(item["reason"], f"the reason to ignore {rule}")
        op = _string(item["op"], "op") if "op" in item else None
        # As it is called, or as the dispatcher names it.
        op = op and (op if "::" in op else op.removeprefix("torch.ops.").replace(".", "::", 1))
        named = ("", rule) if "check" in item else (rule, None)
        entries.append(Ignore(named[0], reason, path, named[1], op and op.removesuffix(".default")))
    return tuple(entries)


KEYS: dict[str, tuple[str, Reader]] = {
    "baseline": ("baseline", _path),
    "case-timeout": ("case_timeout", _seconds),
    "compile": ("compile", _flag),
    "cpu": ("cpu", _strings),
    "cuda-driver": ("cuda_driver", lambda value, key, _: _string(str(value), key)),
    "deep": ("deep", _flag),
    "defines": ("defines", _strings),
    "devices": ("target_devices", _strings),
    "emulate": ("emulate", _flag),
    "enable": ("enable", _strings),
    "examples": ("examples", _paths),
    "expect": ("expect", _expectations),
    "external": ("external", _strings),
    "fail-on": ("fail_on", _severity),
    "full": ("full", _flag),
    "gpu-archs": ("gpu_archs", _strings),
    "headers": ("headers", _strings),
    "ignore": ("ignores", _ignores),
    "include-dirs": ("include_dirs", _paths),
    "select": ("select", _strings),
    "severity": ("severities", _severities),
    "smoke": ("smoke", _flag),
    "strict": ("strict", _flag),
    "targets": ("targets", _strings),
    "tests": ("tests", _strings),
    "with": ("with_paths", _paths),
    "with-deps": ("with_deps", _dependency_choice),
}
