"""The first case as bars, against the floor."""

from pathlib import Path

import jinja2

from hightide.spec.values import Json

_TOOLS = {"hightide": "hightide", "tofu_tuned": "OpenTofu, tuned", "tofu_default": "OpenTofu, defaults"}


def chart(case: Json) -> str:
    ways = {
        way: {label: case["runs"][tool][way]["seconds"] for tool, label in _TOOLS.items()} for way in ("up", "down")
    }
    longest = max(seconds for bars in ways.values() for seconds in bars.values())
    source = Path(__file__).with_name("chart.svg.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return f"{template.render(ways=ways, longest=longest, floor=case['floor_s'] / 2)}\n"
