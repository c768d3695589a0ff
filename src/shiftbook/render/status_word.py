"""The colours of the words that say how a step, a check or a workload did."""

from shiftbook.render.document import Styled

_STYLES = {"skipped": "dim", "not-applicable": "dim", "planned": ""}
_STYLES |= dict.fromkeys(["done", "undone", "pass", "fine"], "green")
_STYLES |= dict.fromkeys(["fail", "failed", "down"], "red")


def status_word(status: str) -> Styled:
    return Styled("n/a" if status == "not-applicable" else status.replace("-", " "), _STYLES.get(status, "yellow"))
