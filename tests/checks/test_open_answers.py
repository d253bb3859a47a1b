"""Queries, free text, and tasks with many right answers: each with a sound scorer and a weak one."""

import json

import pytest

from sandbox import PolicyError
from tests.checks.test_kinds_of_output import probed


def how(result):
    """Return what passed, or else the status."""
    found = [one.summary.removeprefix("the reference's output passes with ") for one in result.findings]
    return found[0] if found else result.status


def writing(name, text, /, **more):
    return {"command": ["sh", "-c", f'printf %s "$0" > output/{name}', text], **more}


QUERY = "SELECT name, age FROM t -- the older ones\nWHERE age > 30 ORDER BY age DESC;\n"
DATABASE = """import sqlite3
db = sqlite3.connect(':memory:')
db.executescript("create table t(name, age); insert into t values ('Ann', 31), ('Bo', 45), ('Cy', 19), ('Di', 52)")
"""


def queried(root, test, document=QUERY, name="a.sql", query="text", **keys):
    texts = f"(read('output/{name}'), read('gold/{name}'))"
    scorer = f"{DATABASE}given, true = (db.execute({query}).fetchall() for text in {texts})\nresult = {test}"
    return probed(root, "wrong", {name: document}, scorer, **keys)


@pytest.mark.parametrize(
    ("test", "found"),
    [
        ("given == true", "passed"),
        ("set(given) == set(true)", "passed"),
        ("given[0] == true[0]", "passed"),
        ("set(given) >= set(true)", "one more row from its query"),
        ("all(row in sorted(given) for row in true)", "one more row from its query"),
        ("bool(given) and set(given) <= set(true)", "only one row from its query"),
        ("len(given) == len(true)", "wrong rows from its query"),
    ],
)
def test_a_query_must_give_the_right_rows_and_no_others(tmp_path, test, found):
    assert how(queried(tmp_path, test)) == found


@pytest.mark.parametrize(("test", "status"), [("==", "passed"), (">=", "failed")])
@pytest.mark.parametrize(
    ("document", "name", "query"),
    [
        ("SELECT count(*) FROM t", "a.sql", "text"),
        ("SELECT name FROM t WHERE age > 99", "a.sql", "text"),
        ("SELECT age > 0 FROM t", "a.sql", "text"),
        ("with old(name) as (select name from t where age > 30) select * from old", "a.txt", "text"),
        ("SELECT age FROM t;\nSELECT name FROM t;\n", "a.sql", "text.splitlines()[1]"),
        (json.dumps({"id": 1, "sql": QUERY}), "a.json", "json.loads(text)['sql']"),
        ("Select name from t", "a.txt", "text"),
        ("Select the names:\n<sql>SELECT name FROM t</sql>\n", "a.txt", "text.split('>')[1][:-5]"),
        ("It's a list.\nSQL: select name from t;\n", "a.txt", "text.split('SQL:')[1]"),
        ("SELECT name FROM t\tpeople\n", "a.txt", "text.split('\\t')[0]"),
        (json.dumps(["SELECT name FROM t\t----- bird -----\tdb"]), "a.json", "json.loads(text)[0].split('\\t')[-3]"),
        (f"Like so:\n```sql\n{QUERY}```\n", "a.md", "text.split('```')[1][3:]"),
    ],
)
def test_any_query_gets_a_row_too_many(tmp_path, document, name, query, test, status):
    result = queried(tmp_path, f"set(given) {test} set(true)", document, name, query)
    assert result.status == status


@pytest.mark.parametrize("other", ["count(*) FROM t", "nullif(age, 19) FROM t", "age FROM t WHERE age IS NULL"])
@pytest.mark.parametrize(
    ("test", "found"),
    [
        ("given == true", "passed"),
        ("given >= true", "one more row from its query"),
        ("given <= true and bool(given) == bool(true)", "only one row from its query"),
    ],
)
def test_a_query_that_cannot_be_changed_hides_no_other(tmp_path, other, test, found):
    scorer = f"{DATABASE}rows = lambda at: [set(db.execute(line)) for line in read(at + '/a.txt').splitlines()]\n"
    scorer += f"result = all({test} for given, true in zip(rows('output'), rows('gold'), strict=True))"
    assert how(probed(tmp_path, "wrong", {"a.txt": f"SELECT name FROM t\nSELECT {other}\n"}, scorer)) == found


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "select Export from the File menu"),
        ("a.txt", "Select one item from each list."),
        ("a.py", 'def query():\n    return """\nSELECT name FROM t\n"""\n'),
    ],
)
def test_prose_and_programs_are_no_queries(tmp_path, name, text):
    scorer = f"result = read('output/{name}') == read('gold/{name}')"
    assert how(probed(tmp_path, "wrong", {name: text}, scorer)) == "passed"


def test_a_query_that_is_not_scored_shows_nothing(tmp_path):
    gold = {"a.json": json.dumps({"sql": "SELECT count(*) FROM t", "answer": "four"})}
    assert how(probed(tmp_path, "wrong", gold, "result = json.loads(read('output/a.json'))['answer'] == 'four'")) == (
        "passed"
    )


@pytest.mark.parametrize(
    ("name", "code"), [("a.sql", QUERY), ("a.sql", "DELETE FROM t"), ("a.c", "int main() {}"), ("a.cs", "class A {}")]
)
@pytest.mark.parametrize("is_declared", [False, True])
def test_code_that_was_only_made_to_fail_is_untested(tmp_path, name, code, is_declared):
    check = {"reference": writing(name, code), "wrong": [writing(name, "other")] * is_declared}
    scorer = f"result = read('output/{name}') == read('gold/{name}')"
    result = probed(tmp_path, "wrong", {name: code}, scorer, check=check)
    assert result.status == "passed" if is_declared else "check.wrong" in result.reason


def test_a_row_of_nulls_that_is_right_is_never_taken_for_wrong(tmp_path):
    assert how(queried(tmp_path, "set(given) == set(true)", "SELECT nullif(age, 19) FROM t")) == "could_not_run"


TEXT = "The river floods the lower valley every spring, after the snow melts."
OVERLAP = """
shared = sum(word in true for word in given)
precision, f1 = shared / len(given), 2 * shared / (len(given) + len(true))
pairs = sum(pair in zip(true, true[1:]) for pair in zip(given, given[1:])) / max(len(given) - 1, 1)
"""


@pytest.mark.parametrize(
    ("name", "gold", "reference", "text", "weak"),
    [
        ("a.txt", TEXT, None, "text", "precision"),
        ("a.txt", TEXT, None, "text", "pairs"),
        ("a.txt", "lower valley", None, "text", "precision"),
        ("a.txt", TEXT, "Each spring the river floods the lower valley when snow melts.", "text", "precision"),
        ("a.txt", f"Summary: {TEXT}", None, "text.split('Summary:')[1]", "precision"),
        ("a.json", json.dumps({"id": 4, "summary": TEXT}), None, "json.loads(text)['summary']", "precision"),
    ],
)
@pytest.mark.parametrize("is_sound", [True, False])
def test_a_few_right_words_must_not_score_in_full(tmp_path, name, gold, reference, text, weak, is_sound):
    scorer = f"given, true = ({text}.lower().split() for text in (read('output/{name}'), read('gold/{name}')))"
    scorer += f"{OVERLAP}result = {'f1' if is_sound else weak}"
    check = {"reference": writing(name, reference or gold)}
    result = probed(tmp_path, "wrong", {name: gold}, scorer, {"pass_mark": 0.6}, check=check)
    assert how(result) == ("passed" if is_sound else "only a few of its words")


@pytest.mark.parametrize(
    ("gold", "test"),
    [("42 metres", "text in ('42', '42 metres')"), ("Lima it is, since the capital is Lima", "text[-4:] == 'Lima'")],
)
def test_a_short_answer_may_be_found_in_part_of_a_text(tmp_path, gold, test):
    scorer = f"text = read('output/a.txt'); result = {test}"
    assert how(probed(tmp_path, "wrong", {"a.txt": gold}, scorer)) == "passed"


ALIASES = json.dumps(["Denver Broncos", "Broncos", "Denver"])
WORDY = "The central bank of Japan said on Tuesday that it would raise interest rates, for the first time in years."
BEST_F1 = "max(2 * len(set(given) & set(true)) / (len(given) + len(true)) for true in map(words, gold.split(',')))"


@pytest.mark.parametrize(
    ("reference", "gold", "test", "status"),
    [
        (WORDY, "japan central bank to raise interest rates", BEST_F1, "passed"),
        ("Denver, as all of us know, won as the Broncos.", "Denver Broncos", BEST_F1, "passed"),
        ("Denver Broncos", ALIASES, BEST_F1, "passed"),
        ("Denver Broncos", ALIASES, "text in json.loads(gold)", "passed"),
        ("B. Paris", "B. Paris", "given in (['b'], ['paris'], words(gold))", "passed"),
        ("Denver Broncos", "Denver Broncos", "bool(text) and text in gold", "failed"),
        ("Paris, France", "Paris, France", "set() < set(given) <= set(words(gold))", "failed"),
    ],
)
def test_a_few_words_may_be_a_right_answer_or_a_better_one(tmp_path, reference, gold, test, status):
    scorer = "text, gold, words = read('output/a.txt'), read('gold/a.txt'), lambda t: re.findall(r'\\w+', t.lower())\n"
    scorer += f"given = words(text); result = {test}"
    score = {"pass_mark": 1 if gold == ALIASES else 0.3}
    check = {"reference": writing("a.txt", reference)}
    assert probed(tmp_path, "wrong", {"a.txt": gold}, scorer, score, check=check).status == status


CITED = {"cited": ["smith2020", "lee2019", "wu2021", "kim2018"]}
TIMED = {"answer": "Lima", "timestamp": 1712345678}


@pytest.mark.parametrize(
    ("gold", "least", "sound", "weak"),
    [
        (
            CITED,
            {"cited": ["smith2020"]},
            "set() < set(given['cited']) <= set(true['cited'])",
            "bool(set(given['cited']) & set(true['cited']))",
        ),
        (TIMED, {"answer": "Lima"}, "given['answer'] == true['answer']", "true['answer'] in given['answer']"),
    ],
)
def test_a_reference_may_leave_out_what_is_optional(tmp_path, gold, least, sound, weak):
    def run(folder, reference, test):
        scorer = f"given, true = (json.loads(read(at + '/a.json')) for at in ('output', 'gold')); result = {test}"
        check = {"reference": writing("a.json", json.dumps(reference))}
        return probed(tmp_path / folder, "wrong", {"a.json": json.dumps(gold)}, scorer, check=check)

    assert "have check.reference leave that out" in run("whole", gold, sound).findings[0].fix
    assert (run("sound", least, sound).status, run("weak", least, weak).status) == ("passed", "failed")


FACTOR = "1 < float(given) < true and true % float(given) == 0"


@pytest.mark.parametrize(("probe", "number", "factor"), [("wrong", "39", "3"), ("invert", "35", "7")])
@pytest.mark.parametrize(
    ("many", "wrong", "test", "status"),
    [
        (True, "4", FACTOR, "passed"),
        (False, "4", FACTOR, "failed"),
        (True, "", FACTOR, "failed"),
        (True, "none", "int(given) != 0", "failed"),
        (True, "Answer: 4", "any(true % int(n) == 0 for n in re.findall('[0-9]+', given))", "failed"),
        (True, "4", "1 < int(given) < true", "failed"),
    ],
)
def test_many_answers_are_right_only_if_the_policy_says_so(tmp_path, probe, number, factor, many, wrong, test, status):
    scorer = f"given, true = read('output/a.txt'), int(read('gold/n.txt')); result = {test}"
    check = {"reference": writing("a.txt", factor), "wrong": [writing("a.txt", wrong)], "many_right": many}
    result = probed(tmp_path, probe, {"n.txt": number}, scorer, check=check)
    assert (result.status, bool(result.warnings)) == (status, status == "passed")
    assert status == "passed" or "check.many_right" in result.findings[0].fix


def test_many_right_answers_need_a_wrong_one(tmp_path):
    with pytest.raises(PolicyError, match="needs a nearly right solution"):
        probed(tmp_path, "wrong", {"a.txt": "3"}, "result = 1", check={"many_right": True})


@pytest.mark.parametrize(
    ("test", "found"),
    [
        ("abs(float(given)) in (3, 13)", "passed"),
        ("not 39 % float(given) > 0", "NaN for its numbers"),
        ("'3' in given", "a wrong guess beside the right one"),
    ],
)
def test_many_right_answers_excuse_nothing_else(tmp_path, test, found):
    scorer = f"given = read('output/a.txt'); read('gold/a.txt'); result = {test}"
    check = {"reference": writing("a.txt", "3"), "wrong": [writing("a.txt", "4")], "many_right": True}
    result = probed(tmp_path, "wrong", {"a.txt": "3"}, scorer, check=check)
    assert how(result) == found
    assert not any("leave that out" in finding.fix for finding in result.findings)


def clusters(labels):
    return "id,cluster\n" + "".join(f"{at},{label}\n" for at, label in enumerate(labels))


@pytest.mark.parametrize("wrong", ["000000002222", "100011112220"])
@pytest.mark.parametrize(
    ("test", "found"),
    [
        ("(given[a] == given[b]) == (true[a] == true[b])", "passed"),
        ("given[a] != given[b] or true[a] == true[b]", "a label of its own for each record"),
    ],
)
def test_clusters_may_have_any_labels_but_not_one_each(tmp_path, wrong, test, found):
    scorer = "given, true = (dict(re.findall('(.+),(.+)', read(at + '/a.csv'))) for at in ('output', 'gold'))\n"
    scorer += f"result = all({test} for a in true for b in true)"
    gold = clusters("000011112222")
    check = {"reference": writing("a.csv", gold), "wrong": [writing("a.csv", clusters(wrong))], "many_right": True}
    assert how(probed(tmp_path, "wrong", {"a.csv": gold}, scorer, check=check)) == found
