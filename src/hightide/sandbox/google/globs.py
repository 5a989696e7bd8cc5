"""The globs with which Cloud Storage filters a list of objects."""

import re

from hightide.sandbox.google.errors import ApiError

_TOKEN = re.compile(r"(?<![^/])\*\*/|\*\*|\\.|\[[^]]+]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "{": "(?:", "}": ")", "[": "["}


def pattern(glob: str) -> re.Pattern[str]:
    """The regular expression that matches the same whole names as `glob`."""
    parts, depth = [], 0
    for token in _TOKEN.findall(glob):
        depth += (token == "{") - (token == "}")
        if token in _WILDCARDS:
            parts.append(_WILDCARDS[token])
        elif token.startswith("["):
            parts.append(re.sub(r"^\[!", "[^", token))
        else:
            parts.append("|" if token == "," and depth else re.escape(token[-1]))
    try:
        return re.compile("".join(parts), re.DOTALL)
    except re.error:
        raise ApiError(400, f"Invalid glob pattern: {glob}", reason="invalid") from None
