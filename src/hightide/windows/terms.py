"""Whether a configuration is the one that a window was booked with, even if a default has changed since."""

from hightide.spec.config import Config
from hightide.spec.loading import as_data, frozen_name, name_of_data
from hightide.spec.values import format_duration
from hightide.spec.window import FORMER_GRACE, Window
from hightide.state.windows import Terms, WindowRecord


def has_terms(window: WindowRecord, settings: Window) -> bool:
    return window.terms in (Terms.of(settings), Terms.of(settings.with_former_defaults()))


def has_config(window: WindowRecord, config: Config) -> bool:
    if config.window is None or not has_terms(window, config.window):
        return False
    # A digest leaves out the grace that was the default at the time, and has any other.
    data, grace = as_data(config), window.terms.grace
    repair = data["window"].pop("repair", {}) | {"grace": format_duration(grace)}
    if grace == FORMER_GRACE:
        del repair["grace"]
    data["window"] |= {"repair": repair} if repair else {}
    return window.digest in (frozen_name(config), name_of_data(data))
