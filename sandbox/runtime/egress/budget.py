"""What one sandbox's models have used, in tokens and in dollars."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import anyio

from sandbox.evidence.results import LimitName, Tokens
from sandbox.plan.model import Plan, Price
from sandbox.runtime.egress.usage import add_tokens


class Budget:
    """Adds up replies, and says when a limit is reached or cannot be kept."""

    def __init__(self, plan: Plan, reach: Callable[[LimitName], None], fail: Callable[[str], None]) -> None:
        self.tokens = Tokens()
        self.cost: float | None = 0.0
        """None once a reply has had no price."""
        self._limits, self._prices, self._reach, self._fail = plan.limits, plan.prices, reach, fail
        self.is_spent = self.is_blind = False
        self.counting = anyio.Lock()
        """Held while a reply is priced, so that the agent's next request waits for the outcome."""

    def add(self, tokens: Tokens, cost: float | None, model: str) -> None:
        """Count one reply."""
        limits = self._limits
        self.tokens = add_tokens(self.tokens, tokens)
        self.cost = None if self.cost is None or cost is None else self.cost + cost
        if limits.tokens and self.tokens.input + self.tokens.output >= limits.tokens:
            self._stop("tokens")
        elif limits.cost and self.cost is not None and self.cost >= limits.cost:
            self._stop("cost")
        elif (limits.tokens or limits.cost) and not (tokens.input or tokens.output):
            self._give_up(f"a reply from {model or 'the model'} gives no count of tokens")
        elif limits.cost and self.cost is None:
            self._give_up(f"the price of {model or 'the model'} is unknown: add it to `prices`")

    def price(self, tokens: Tokens, cache_writes: int, models: tuple[str, ...], upstream: str) -> float | None:
        """Return what a reply cost, if that is known. `models` are its names, as answered and as asked. This blocks."""
        is_counted = tokens.input or tokens.output
        return cost_of(tokens, cache_writes, models, upstream, self._prices) if is_counted else None

    def _give_up(self, cause: str) -> None:
        self.is_spent = self.is_blind = True
        self._fail(f"the budget cannot be kept, since {cause}")

    def _stop(self, limit: LimitName) -> None:
        self.is_spent = True
        self._reach(limit)


def cost_of(
    tokens: Tokens, cache_writes: int, models: tuple[str, ...], upstream: str, prices: Mapping[str, Price]
) -> float | None:
    """Go by the policy's price, or else by that of the provider at `upstream`, or else by that of the model's maker."""
    if own := next((prices[model] for model in models if model in prices), None):
        uncached = tokens.input - tokens.cached
        return (uncached * own.input + tokens.cached * own.cached + tokens.output * own.output) / 1e6
    import genai_prices  # slow to import. It has its prices with it, and fetches none unless it is told to

    counts = {"cache_read_tokens": tokens.cached, "cache_write_tokens": cache_writes}
    for model in filter(None, models):
        for url in (upstream, None):
            with suppress(LookupError, ValueError):
                usage = genai_prices.Usage(input_tokens=tokens.input, output_tokens=tokens.output, **counts)
                return float(genai_prices.calc_price(usage, model, provider_api_url=url).total_price)
    return None
