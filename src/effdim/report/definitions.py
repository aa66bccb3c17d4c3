"""The words of the page, defined for a reader who has not seen the manual."""

METRICS = {
    "effdim": "How many principal components hold the threshold's share of the variance.",
    "effdim_fraction": "effdim over its ceiling, the smaller of the width and the rows less one.",
    "participation_ratio": "1 over the sum of the components' squared shares of the variance.",
    "erank_variance": "The exponential of the entropy of the components' shares of the variance.",
    "erank_singular": "The exponential of the entropy of the singular values' shares.",
    "top1_share": "The first component's share of the variance.",
    "alpha": "The exponent of a power law fitted to components 11 to 100. Larger decays faster.",
    "total_variance": "The sum of all the columns' variances.",
    "mean_cosine": "The mean cosine between different rows, not centred.",
    "twonn": "The intrinsic dimension, from each row's two nearest neighbours.",
    "distinct_tokens": "How many different tokens a sample holds.",
    "effdim_extrapolated": "The corpus's effdim: twice a sample's, less the mean of its halves'.",
    "effdim_held_out": "How many of one half's components hold the threshold's share of the other.",
    "participation_ratio_unbiased": "The participation ratio across halves, free of sample size.",
}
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


def of_metric(name: str) -> str:
    return METRICS.get(name, "A metric of your own.")


def of_view(name: str) -> str:
    return "; ".join(VIEWS.get(part, part) for part in name.split(".")).capitalize() + "."


def of_control(name: str) -> str:
    return CONTROLS.get(name.rstrip("0123456789"), "A control of your own.")
