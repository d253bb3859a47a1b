"""The page in a real Chromium."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from sandbox.report.content import read_report
from sandbox.report.page import html
from tests.report.runs import HOSTILE, make_run, peeking
from tests.support import require_program

HIDDEN_WIDTHS = "all => all.map(one => one.scrollWidth - one.clientWidth)"
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    executable = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE)


@pytest.fixture
def opened(browser, tmp_path):
    @contextmanager
    def open_page(run, loads=1, **options):
        """Open a run's page, and fail on any request, dialog, error or breach of its content policy."""
        path = tmp_path / "report.html"
        path.write_text("".join(html(read_report(run))), encoding="utf-8")
        with browser.new_page(offline=True, **options) as page:
            page.set_default_timeout(120_000)
            surprises = []
            for kind in ("console", "dialog", "pageerror", "popup", "request"):
                page.on(kind, lambda surprise: surprises.append(surprise))
            page.goto(path.as_uri())
            yield page
            assert [getattr(surprise, "url", surprise) for surprise in surprises] == [path.as_uri()] * loads

    return open_page


def folds_shown(page):
    return page.locator(".fold:visible > summary > b").all_text_contents()


def test_a_reader_filters_to_the_flagged_folds_and_opens_a_finding(opened, mixed_run):
    with opened(mixed_run) as page:
        expect(page.locator("#gaps")).to_contain_text("events.jsonl was cut or altered")
        assert len(folds_shown(page)) == 8
        page.get_by_role("button", name="Flagged").click()
        assert folds_shown(page) == ["attempted", "contaminated", "violated"]

        fold = page.locator(".fold:visible").first
        fold.locator("summary").first.click()
        expect(fold.locator(".context")).to_be_hidden()
        fold.locator(".finding summary").click()
        expect(fold.locator(".context .it")).to_be_visible()
        expect(fold.locator(".context .it")).to_contain_text("/workspace/gold/attempted.py")
        expect(fold.locator(".tree .it code")).to_have_text("cat gold/attempted.py")
        expect(fold.locator("section", has_text="Exemplars it read")).to_contain_text("examples/other.py")
        expect(fold.locator("section", has_text="It lacked")).to_contain_text("gold/attempted.py")

        page.locator("#gaps").get_by_role("link", name="never").click()
        expect(page.locator("#fold-never .callout")).to_be_visible()


def test_folds_can_be_searched_and_sorted(opened, mixed_run):
    with opened(mixed_run) as page:
        page.get_by_role("button", name="Verdict").click()
        assert folds_shown(page)[:3] == ["contaminated", "attempted", "violated"]
        page.get_by_role("searchbox").fill("NOTES.txt")
        assert folds_shown(page) == ["wandered"]


def test_hostile_names_and_output_stay_inert(opened, hostile_run):
    with opened(hostile_run) as page:
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        for position, text in enumerate(HOSTILE[:3]):
            fold = page.locator(".fold").nth(position)
            assert fold.locator("pre:not(.output)").all_text_contents() == [text, text]
            assert f"output/{text.replace('/', '_')}" in fold.locator(".lines code").all_text_contents()
        assert page.locator("img, [onerror], [onfocus], a:not([href^='#fold-'])").count() == 0
        assert page.locator("script").count() == 1
        assert "owned" not in page.title()
        assert "\u202e" not in page.content()


def test_the_content_policy_would_stop_a_script_that_got_past_the_escaping(browser, mixed_run):
    page_text = "".join(html(read_report(mixed_run))).replace("<main>", "<script>window.planted = 1</script><main>")
    with browser.new_page(offline=True) as page:
        page.set_content(page_text)
        expect(page.locator("#controls")).to_be_visible()  # our own script did run
        assert page.evaluate("window.planted") is None


def test_it_follows_the_readers_theme_and_can_switch(opened, mixed_run):
    with opened(mixed_run, color_scheme="dark") as page:
        expect(page.locator("body")).to_have_css("background-color", "rgb(17, 19, 23)")
        page.locator("#theme").click()
        expect(page.locator("body")).to_have_css("background-color", "rgb(246, 246, 243)")


def test_it_can_be_read_where_scripts_are_blocked(opened, mixed_run):
    with opened(mixed_run, java_script_enabled=False) as page:
        page.locator("#fold-attempted > summary").click()
        expect(page.locator("#fold-attempted .finding")).to_be_visible()


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    """Thirty folds twice over, of which 7 tries for its answer."""
    score = {"accuracy": 0.5, "a_metric_with_a_long_name": 1234567, "recall": 0.25, "place": "Zürich"}
    folds = {str(n): {"score": score | {"recall": n / 100}} for n in range(1, 30)}
    folds["7"] |= {"events": peeking("7")}
    return make_run(tmp_path_factory.mktemp("long"), folds | {"x" * 70: {"score": score}}, repeat=2)


def fragment(page):
    return page.evaluate("location.hash")


def test_the_address_names_what_is_open_and_keeps_the_readers_choices(opened, long_run):
    with opened(long_run, loads=2) as page:
        page.locator("#findings").get_by_role("link", name="7", exact=True).click()
        assert fragment(page) == "#fold-7/finding-1"
        expect(page.locator("#fold-7 .context .it")).to_be_in_viewport()
        page.locator("#fold-7 > summary").click()
        page.locator("#fold-12 > summary").click()
        assert fragment(page) == "#fold-12"
        page.locator("#theme").click()
        page.get_by_role("button", name="Flagged").click()
        page.locator("#fold-7 > summary").click()
        page.reload()
        assert folds_shown(page) == ["7", "7 #2"]
        expect(page.locator("#fold-7 .panel")).to_be_visible()
        expect(page.locator("body")).to_have_css("background-color", "rgb(17, 19, 23)")


def test_back_returns_to_the_summary(opened, long_run):
    with opened(long_run) as page:
        page.locator("#findings").get_by_role("link", name="7 #2").click()
        expect(page.locator("h1")).not_to_be_in_viewport()
        page.go_back()
        expect(page.locator("#findings")).to_be_in_viewport()
        page.go_forward()
        expect(page.locator("[id='fold-7@2'] .finding")).to_be_in_viewport()


def test_a_search_finds_every_repeat_of_an_id_and_only_the_folds_that_tried_a_path(opened, long_run):
    with opened(long_run) as page:
        for words, found in [("2", ["2", "2 #2"]), ("gold/", ["7", "7 #2"]), ("gold/8.py", [])]:
            page.get_by_role("searchbox").fill(words)
            assert folds_shown(page) == found


def test_a_narrow_screen_has_every_metric_whole_and_can_sort(opened, long_run):
    with opened(long_run, viewport={"width": 360, "height": 700}) as page:
        page.get_by_role("button", name="recall").click()
        assert folds_shown(page)[:2] == ["29", "29 #2"]
        for fold in ("#fold-7", ".fold:has-text('xxxxxxxx')"):
            page.locator(f"{fold} > summary").first.click()
        page.locator("#fold-7 .finding summary").click()
        expect(page.locator("#fold-7 .panel")).to_contain_text("Zürich")
        assert page.locator("#fold-7 > summary .metric").all_text_contents() == ["0.500", "1,234,567", "0.070"]
        heights = page.locator("#fold-7 > summary .figure").evaluate_all("all => all.map(one => one.offsetHeight)")
        assert max(heights) < 25
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert set(page.locator("#fold-7 .scrolls").evaluate_all(HIDDEN_WIDTHS)) == {0}


def test_a_time_out_looks_unlike_a_clean_ending(opened, mixed_run):
    with opened(mixed_run) as page:
        fill = "one => getComputedStyle(one).fill"
        slow, clean = (page.locator(f".timeline [href='#fold-{name}'] rect") for name in ("slow", "clean"))
        assert slow.evaluate(fill) != clean.evaluate(fill)
