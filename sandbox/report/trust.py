"""Whether a run's means can be trusted, in words."""

from collections.abc import Iterator, Sequence

from sandbox.evidence.results import FoldResult
from sandbox.report import wording
from sandbox.report.summary import metrics, why_left_out


def trust(results: Sequence[FoldResult]) -> list[str]:
    """Return the answer first, and then what it rests on."""
    counted = [result for result in results if not why_left_out(result) and metrics(result)]
    noun = wording.trial_noun(results)
    if not counted:
        is_scored = any(result.score is not None or result.score_error for result in results)
        answer = "There is no mean to trust." if is_scored else "Nothing was scored."
    elif len(counted) < len(results):
        answer = f"The mean covers only {len(counted):,} of {wording.plural(len(results), noun)}, so it may be biased."
    elif any(result.verdict == "violated" for result in counted):
        answer = "No answer reached the mean, but it includes work that broke a rule."
    elif any(result.evidence == "transcript" for result in counted):
        answer = "The mean can be trusted only as far as the transcripts can: no system call was recorded."
    else:
        answer = "The mean can be trusted."
    return [answer, *_contents(results, counted, noun), *_tries(results, noun)]


def _contents(results: Sequence[FoldResult], counted: Sequence[FoldResult], noun: str) -> Iterator[str]:
    if counted:
        among = _counts(
            (sum(result.verdict == "attempted" for result in counted), "that tried for an answer"),
            (sum(result.verdict == "violated" for result in counted), "that broke a rule"),
            (sum(result.status != "ok" for result in counted), "that failed or ran out of a limit"),
        )
        yield f"It includes {wording.plural(len(counted), noun)}{f', among them {among}' if among else ''}."
    reasons = [why_left_out(result) for result in results]
    left_out = _counts(*((reasons.count(reason), reason) for reason in dict.fromkeys(reasons) if reason))
    if left_out and any(reason != "not scored" for reason in reasons):
        yield f"Left out: {left_out}."
    if error := next((result.score_error for result in results if result.score_error), None):
        yield f"The first score error: {wording.shorten(error.splitlines()[0], 200).rstrip('.')}."


def _tries(results: Sequence[FoldResult], noun: str) -> Iterator[str]:
    got, unknown = (sum(why_left_out(one) == reason for one in results) for reason in ("contaminated", "unverified"))
    tried = any(one.kind == "attempted" or one.note for result in results for one in result.findings)
    tried = tried or any(result.verdict == "attempted" for result in results)
    if got:
        yield f"An answer reached the agent in {wording.plural(got, noun)}."
    elif unknown < len(results):
        scope = " that is on record" if unknown else ""
        yield f"No try at an answer{scope} succeeded." if tried else f"There was no try at an answer{scope}."
    if unknown:
        yield f"In {wording.plural(unknown, noun)} the evidence is incomplete, so an answer may have been seen."


def _counts(*counts: tuple[int, str]) -> str:
    parts = [f"{count:,} {what}" for count, what in counts if count]
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
