"""Counts the tokens that a model's reply reports."""

from sandbox.evidence.results import Tokens


def tokens_of(usage: object) -> Tokens:
    """Read one reply's `usage`. `input` includes `cached`, whichever way the provider reports them."""
    apart = count_in(usage, "cache_read_input_tokens") + count_in(usage, "cache_creation_input_tokens")
    details = _field(usage, "input_tokens_details") or _field(usage, "prompt_tokens_details")
    return Tokens(
        input=count_in(usage, "prompt_tokens") or count_in(usage, "input_tokens") + apart,
        output=count_in(usage, "completion_tokens") or count_in(usage, "output_tokens"),
        cached=count_in(usage, "cache_read_input_tokens") or count_in(details, "cached_tokens"),
        requests=1,
    )


def add_tokens(first: Tokens, second: Tokens) -> Tokens:
    """Return the sum of two counts."""
    return Tokens(
        input=first.input + second.input,
        output=first.output + second.output,
        cached=first.cached + second.cached,
        requests=first.requests + second.requests,
    )


def _field(value: object, name: str) -> object:
    return value.get(name) if isinstance(value, dict) else None


def count_in(usage: object, name: str) -> int:
    """Return one of a reply's figures, or 0."""
    value = _field(usage, name)
    return value if isinstance(value, int) and value > 0 else 0
