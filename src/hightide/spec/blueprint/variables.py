"""The `--vars` flag."""

import re

from hightide.spec.problems import InputError

_PIECE = re.compile(r"""\"[^"]*"|'[^']*'|.""", re.DOTALL)


def parse_vars(items: list[str]) -> dict[str, str]:
    """Reads repeated `k=v,k=v` flags. Commas inside brackets or quotes belong to the value; the last value wins."""
    variables = {}
    for pair in (pair.strip() for item in items for pair in _pairs(item)):
        # gcluster users quote a whole pair whose value has commas.
        if len(pair) > 1 and pair[0] == pair[-1] == '"':
            pair = pair[1:-1].replace('""', '"')
        if match := re.fullmatch(r"([A-Za-z_][-\w]*)\s*=(.*)", pair, re.DOTALL):
            variables[match[1]] = match[2].strip()
        elif pair:
            raise InputError(f"--vars: `{pair}` must be NAME=VALUE; write a list as NAME=[a,b]")
    return variables


def _pairs(item: str) -> list[str]:
    pairs, depth = [""], 0
    for piece in _PIECE.findall(item):
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if piece == "," and depth == 0:
            pairs.append("")
        else:
            pairs[-1] += piece
    if depth:
        raise InputError(f"--vars: the brackets in `{item}` do not match; quote the value if they are text")
    return pairs
