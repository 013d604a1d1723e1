"""Half an emoji, as a client leaves it that cuts text by UTF-16 units. JSON allows it, and JSON libraries do not.

While a request is planned, each stands in the body as a private-use character of the last plane.
"""

import re

_OFFSET = 0x10F800 - 0xD800
_ESCAPE = re.compile(rb"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|u([dD][89a-fA-F][0-9a-fA-F]{2}))")
_STAND_IN = re.compile(rb"\xf4\x8f[\xa0-\xbf].", re.DOTALL)
_ESCAPED_STAND_IN = re.compile(rb"\\udbf[ef]\\ud[c-f]", re.IGNORECASE)


def hide_lone_surrogates(body: bytes) -> bytes:
    """The body itself if it has none, or if they could not be told from characters of its own."""
    if _STAND_IN.search(body) or _ESCAPED_STAND_IN.search(body):
        return body
    hidden = _ESCAPE.sub(lambda found: chr(int(found[1], 16) + _OFFSET).encode() if found[1] else found[0], body)
    return hidden if hidden != body else body


def restore_lone_surrogates(body: bytes) -> bytes:
    return _STAND_IN.sub(lambda found: b"\\u%04x" % (ord(found[0].decode()) - _OFFSET), body)
