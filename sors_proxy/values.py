"""Reads a setting's value as people type it. Each kind says what it allows, for `--help` and for errors."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

_SIZE_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_TIME_UNITS = {"": 1, "s": 1, "ms": 0.001, "m": 60, "min": 60, "h": 3600}
_SWITCH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class Kind(NamedTuple):
    allowed: str
    read: Callable[[str], Any]  # raises ValueError or KeyError
    show: Callable[[Any], str] = str


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError


def whole(least: int, most: int | None = None) -> Kind:
    def read(text: str) -> int:
        value = int(text)
        _require(least <= value <= (most or value))
        return value

    return Kind(f"a whole number from {least} to {most}" if most else f"a whole number, {least} or more", read)


def one_of(*words: str, **aliases: str) -> Kind:
    return Kind("one of " + ", ".join(words), lambda text: ({word: word for word in words} | aliases)[text.lower()])


def _quantity(text: str) -> tuple[float, str]:
    number = text.rstrip("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")
    _require(math.isfinite(float(number)))
    return float(number), text[len(number) :].lower()


def _size(text: str) -> int:
    number, unit = _quantity(text)
    decimal = unit in ("kb", "mb", "gb")
    size = int(number * (1000 ** ("kmg".index(unit[0]) + 1) if decimal else _SIZE_UNITS[unit.rstrip("ib")]))
    _require(size > 0)
    return size


def _show_size(size: int) -> str:
    units = (f"{size >> bits}{name}" for bits, name in ((30, "GiB"), (20, "MiB")) if size % (1 << bits) == 0)
    return next(units, str(size))


def seconds(zero: bool = False) -> Kind:
    def read(text: str) -> float:
        number, unit = _quantity(text)
        _require(number > 0 or (zero and number == 0))
        return float(number * _TIME_UNITS[unit])

    return Kind(f"seconds, {'0 or more' if zero else 'above 0'}", read, lambda value: f"{value:g}")


def _time_limit(text: str) -> float:
    return 0.0 if text.lower() in ("none", "off") else float(seconds(zero=True).read(text))


def _share(text: str) -> float:
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    _require(0 <= value <= 1)
    return value


def _http_url(text: str) -> str:
    url = urlsplit(text if "://" in text else f"http://{text}")
    _require(url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and not re.search(r"\s", text))
    _require(not (url.username or url.password or url.query or url.fragment))
    path = re.sub(r"/v1(?:/chat/completions)?$", "", url.path.rstrip("/"))
    return f"{url.scheme}://{url.netloc}{path}"


def _redis_url(text: str) -> str:
    text = text if "://" in text or not text else f"redis://{text}"
    url = urlsplit(text)
    _require(
        not text or url.scheme == "unix" or (url.scheme in ("redis", "rediss") and bool(url.hostname) and url.port != 0)
    )
    _require(url.scheme == "unix" or re.fullmatch(r"/?[0-9]*/?", url.path) is not None)
    return text


def _word(text: str) -> str:
    _require(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", text) is not None)
    return text


def _host(text: str) -> str:
    _require(re.fullmatch(r"[\w.-]+|\[?[0-9a-fA-F]*:[0-9a-fA-F]*:[\w:.%]*\]?", text) is not None)
    return text.strip("[]")


def _names(text: str) -> tuple[str, ...]:
    return tuple(name for part in text.strip("[]").split(",") if (name := part.strip(" \"'")))


def _paths(text: str) -> tuple[str, ...]:
    return (
        () if text.lower() == "none" else tuple("/" + path.strip("/") for name in _names(text) for path in name.split())
    )


SWITCH = Kind(
    "true or false (also yes, no, on, off, 1, 0)", lambda text: _SWITCH[text.lower()], lambda on: str(on).lower()
)
SWITCH_OR_AUTO = Kind(
    "auto, true or false", lambda text: "auto" if text.lower() == "auto" else str(_SWITCH[text.lower()]).lower()
)
SIZE = Kind("a size above 0, in bytes or such as 64MiB", _size, _show_size)
TIME_LIMIT = Kind("seconds, or 0 for no limit", _time_limit, lambda value: f"{value:g}")
SHARE = Kind("a number from 0 to 1, such as 0.5", _share)
HTTP_URL = Kind("an http or https URL without credentials or query, such as http://localhost:8000", _http_url)
REDIS_URL = Kind("a redis://, rediss:// or unix:// URL whose database is a number, or nothing", _redis_url)
HOST = Kind("a host name or address without a port, such as 127.0.0.1", _host)
WORD = Kind("up to 64 letters, digits, dots, hyphens and underscores", _word)
TEXT = Kind("any text", str)
NAMES = Kind("names separated by commas", _names, ",".join)
PATHS = Kind("paths separated by commas, or none", _paths, ",".join)
