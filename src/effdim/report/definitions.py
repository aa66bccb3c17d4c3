"""The words of the page, defined for a reader who has not seen the manual."""

VIEWS = {
    "raw": "every token counts",
    "no_sinks": "without first and special tokens, and those of over 3 times the median norm",
    "standardized": "each column is scaled to unit variance",
    "unit_rows": "each row is scaled to unit length",
}
CONTROLS = {
    "shuffled": "The same tokens in a random order.",
    "block": "The same blocks of this many tokens, in a random order.",
    "reversed": "The same tokens, last to first.",
    "random_tokens": "Tokens drawn uniformly from the vocabulary.",
    "untrained": "The real text, through the same architecture with random weights.",
    "given": "States that were given as the control.",
    "none": "No control.",
}


def of_view(name: str) -> str:
    return "; ".join(VIEWS.get(part, part) for part in name.split(".")).capitalize() + "."


def of_control(name: str) -> str:
    return CONTROLS.get(name.rstrip("0123456789"), "A control of your own.")
