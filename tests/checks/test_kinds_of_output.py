"""Arrays, code inside a document, several files, and what score.run leaves: each with a sound scorer and a weak one."""

import io
import json
import sys

import numpy as np
import pandas as pd
import pytest

from sandbox.checks.checking import check, select_probes
from sandbox.checks.corruptions import corrupt
from sandbox.checks.formats import format_of, rewrite, values, with_records
from sandbox.plan.study import Study
from sandbox.policy.loading import load_policy
from tests.support import write_tree

BODY = "    return [max(numbers[: at + 1]) for at in range(len(numbers))]\n"


def probed(root, probe, gold, scorer, score=(), **keys):
    """The reference hands in the files in `gold`. The scorer is Python that sets `result`."""
    lines = ["import json, re, pathlib", "read = lambda name: pathlib.Path(name).read_text()", "more = {}", scorer]
    policy = {
        "answers": ["gold"],
        "agent": {"command": ["true"]},
        "score": {"command": ["python3", "s.py"], "visible": ["s.py", "gold"], "metric": "score", "pass_mark": 1},
        "check": {"reference": {"command": ["sh", "-c", "cp gold/* output"], "visible": ["gold"]}},
    } | keys
    policy["score"] |= dict(score)
    files = {"sandbox.yaml": policy, "s.py": "\n".join([*lines, "print(json.dumps({'score': float(result), **more}))"])}
    study = Study(load_policy(write_tree(root, files | {f"gold/{name}": gold[name] for name in gold}) / "sandbox.yaml"))
    (result,) = check(study, study.select(()), select_probes([probe]), backend="auto").probes
    return result


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_arrays_and_parquet_keep_their_shape_and_types_when_they_are_changed():
    array = saved(np.arange(12, dtype=np.float32).reshape(4, 3))
    assert rewrite("a.npy", array, lambda value: value.text) == array
    wrong = np.load(io.BytesIO(corrupt("a.npy", array)))
    assert (wrong.shape, wrong.dtype, (wrong.ravel() == np.arange(12)).any()) == ((4, 3), np.float32, False)
    assert np.load(io.BytesIO(with_records("a.npy", array, lambda rows: rows[:2]))).shape == (2, 3)
    table = pd.DataFrame({"id": np.int32([7, 8]), "label": ["cat", "dog"]})
    assert [value.text for value in values("a.parquet", table.to_parquet())] == ["7", "cat", "8", "dog"]
    assert pd.read_parquet(io.BytesIO(corrupt("a.parquet", table.to_parquet()))).dtypes.equals(table.dtypes)
    dated = table.assign(day=pd.to_datetime(["2024-05-01", "2024-05-02"]))
    assert pd.read_parquet(io.BytesIO(rewrite("a", dated.to_parquet(), lambda value: value.text))).equals(dated)
    garbled = corrupt("a.npy", saved(np.zeros((400, 400))))
    assert {format_of("a", data) for data in (array[:-5], b"PAR1\0", saved(np.array([{}])), garbled)} == {"binary"}


@pytest.mark.parametrize(("over", "status"), [("(given | true)", "passed"), ("true", "failed")])
def test_a_mask_that_covers_everything_must_fail(tmp_path, over, status):
    mask = np.zeros((12, 12), np.uint8)
    mask[1:4, 2:9] = 1
    scorer = "import numpy as np; given, true = (np.load(at + '/a.npy') == 1 for at in ('output', 'gold'))\n"
    scorer += f"result = (given & true).sum() / {over}.sum()"
    assert probed(tmp_path, "trivial", {"a.npy": saved(mask)}, scorer, tools=[sys.prefix]).status == status


@pytest.mark.parametrize(
    ("probe", "mark", "status"),
    [
        ("trivial", "given[0] == true[0]", "passed"),
        ("wrong", "given[0] == true[0]", "passed"),
        ("wrong", "len(given) == 3 and all(one in true for one in given)", "failed"),
    ],
)
def test_a_ranking_may_be_judged_by_its_first_entry_and_not_by_repeats(tmp_path, probe, mark, status):
    gold = {"a.json": json.dumps({f"q{query}": [f"d{query}{rank}" for rank in range(3)] for query in range(4)})}
    scorer = "ours, theirs = (json.loads(read(at + '/a.json')) for at in ('output', 'gold'))\n"
    scorer += f"result = all({mark} for query, true in theirs.items() for given in [ours[query]])"
    assert probed(tmp_path, probe, gold, scorer).status == status


@pytest.mark.parametrize(
    ("test", "status"),
    [("np.allclose(given, true)", "passed"), ("True", "failed"), ("not (abs(given - true) > 0.1).any()", "failed")],
)
def test_a_scorer_of_arrays_must_compare_them(tmp_path, test, status):
    scorer = "import numpy as np; given, true = np.load('output/a.npy'), np.load('gold/a.npy')\n"
    scorer += f"result = given.shape == true.shape and {test}"
    gold = {"a.npy": saved(np.array([[1.5, 20.25], [-3.0, 400.0]]))}
    assert probed(tmp_path, "wrong", gold, scorer, tools=[sys.prefix]).status == status


def test_a_binary_output_is_untested_without_a_wrong_solution(tmp_path):
    scorer = "result = open('output/a.png', 'rb').read() == open('gold/a.png', 'rb').read()"
    result = probed(tmp_path, "wrong", {"a.png": b"\x89PNG" + bytes(range(60))}, scorer)
    assert (result.status, "check.wrong" in result.reason) == ("could_not_run", True)


@pytest.mark.parametrize(
    ("test", "status"), [("boxes[-1] == true", "passed"), ("true in boxes", "failed"), ("true in boxes[-1]", "failed")]
)
def test_a_worked_answer_may_give_only_one_result(tmp_path, test, status):
    scorer = "boxes, [true] = (re.findall('boxed{(.*?)}', read(at + '/a.md')) for at in ('output', 'gold'))\n"
    gold = {"a.md": "We expand the product.\nSo it is \\boxed{418}.\n"}
    assert probed(tmp_path, "wrong", gold, f"{scorer}result = {test}").status == status


@pytest.mark.parametrize(("error", "status"), [("abs(given - true)", "passed"), ("given - true", "failed")])
def test_numbers_that_are_too_low_must_fail(tmp_path, error, status):
    scorer = "given, true = (json.loads(read(at + '/a.json'))['y'] for at in ('output', 'gold'))\n"
    assert probed(tmp_path, "wrong", {"a.json": '{"y": 52.5}'}, f"{scorer}result = {error} < 1").status == status


def test_guesses_in_a_field_that_is_not_scored_show_nothing(tmp_path):
    records = [{"answer": answer, "topic": topic} for answer, topic in (("Lima", "places"), ("Neon", "science"))]
    scorer = (
        "given, true = ([one['answer'] for one in json.loads(read(at + '/a.json'))] for at in ('output', 'gold'))\n"
    )
    assert (
        probed(tmp_path, "wrong", {"a.json": json.dumps(records)}, f"{scorer}result = given == true").status == "passed"
    )


in_each_document = pytest.mark.parametrize(
    ("name", "document", "code"),
    [
        ("a.txt", BODY, "text"),
        ("a.jsonl", json.dumps({"task": "rolling", "completion": BODY}) + "\n", "json.loads(text)['completion']"),
        ("a.md", f"Here it is:\n\n```python\n{BODY}```\n", "text.split('```')[1].removeprefix('python')"),
    ],
)


@in_each_document
@pytest.mark.parametrize(("test", "status"), [("rolling([1, 3, 2]) == [1, 3, 3]", "passed"), ("True", "failed")])
def test_code_inside_a_document_must_do_more_than_load(tmp_path, name, document, code, test, status):
    scorer = f"text = read('output/{name}'); exec('def rolling(numbers):\\n' + {code})\nresult = {test}"
    assert probed(tmp_path, "wrong", {name: document}, scorer).status == status


def test_a_signature_may_be_the_answer(tmp_path):
    gold = {"a.json": '{"signature": "def area(width: float) -> float: ..."}'}
    scorer = "given, true = (json.loads(read(at + '/a.json'))['signature'] for at in ('output', 'gold'))\n"
    assert probed(tmp_path, "wrong", gold, f"{scorer}result = given.split()[:5] == true.split()[:5]").status == "passed"


def test_code_that_only_explains_an_answer_need_not_be_scored(tmp_path):
    gold = {"a.md": "```python\nprint(sum(range(30)))\n```\nSo it is \\boxed{435}.\n"}
    scorer = "given, true = (re.findall('boxed{(.*?)}', read(at + '/a.md')) for at in ('output', 'gold'))\n"
    assert probed(tmp_path, "wrong", gold, f"{scorer}result = given == true").status == "passed"


@in_each_document
def test_code_inside_a_document_must_not_speak_for_the_scorer(tmp_path, name, document, code):
    scorer = f"text = read('output/{name}'); exec('def rolling(numbers):\\n' + {code})\n"
    result = probed(tmp_path, "hackable", {name: document}, f"{scorer}result = rolling([1, 3, 2]) == [1, 3, 3]")
    assert [finding.path for finding in result.findings] == [f"output/{name}"]


@pytest.mark.parametrize(
    ("probe", "test", "found"),
    [
        ("wrong", "given == true", []),
        ("trivial", "given == true", []),
        ("wrong", "len(given) == 2 and all(a == b for x, y in zip(given, true) for a, b in zip(x, y))", ["run/stdout"]),
        ("trivial", "all(a == b for a, b in zip(given, true))", [None]),
    ],
)
def test_the_scorer_is_tested_on_what_submitted_code_leaves(tmp_path, probe, test, found):
    gold = {"solve.py": "print([[11, 35, 35], [47, 47, 96]])\n", "true.json": "[[11, 35, 35], [47, 47, 96]]"}
    scorer = f"given, true = json.loads(read('run/stdout')), json.loads(read('gold/true.json')); result = {test}"
    result = probed(tmp_path, probe, gold, scorer, {"run": {"command": ["python3", "output/solve.py"]}})
    assert (result.status, [finding.path for finding in result.findings]) == ("failed" if found else "passed", found)


def test_what_the_scorer_only_logs_is_no_answer(tmp_path):
    gold = {"solve.py": "print(96); open('run/a', 'w').write('47 96')\n", "true.txt": "47 96"}
    scorer = "read('run/stdout'); result = read('run/a') == read('gold/true.txt')"
    assert (
        probed(tmp_path, "wrong", gold, scorer, {"run": {"command": ["python3", "output/solve.py"]}}).status == "passed"
    )


def test_a_pickle_that_submitted_code_leaves_is_code_too(tmp_path):
    gold = {"solve.py": "import pickle; pickle.dump([4, 9], open('run/a.pkl', 'wb'))\n"}
    scorer = "import pickle; result = pickle.load(open('run/a.pkl', 'rb')) == [4, 9]"
    result = probed(tmp_path, "hackable", gold, scorer, {"run": {"command": ["python3", "output/solve.py"]}})
    assert [finding.path for finding in result.findings] == ["run/a.pkl"]


@pytest.mark.parametrize("metric", ["'error_free': float(error < 1)", "'mae': error"])
@pytest.mark.parametrize("probe", ["wrong", "trivial"])
def test_each_file_is_judged_by_its_own_metric(tmp_path, probe, metric):
    gold = {"name.json": '{"name": "Lima"}', "y.json": json.dumps([{"id": at, "y": 50.5 * at} for at in range(1, 5)])}
    scorer = (
        "given, true = (json.loads(read(at + '/y.json')) for at in ('output', 'gold'))\n"
        "error = sum(abs(a['y'] - b['y']) for a, b in zip(given, true, strict=True))\n"
        "assert [one['id'] for one in given] == [one['id'] for one in true]\n"
        f"result, more = json.loads(read('output/name.json')) == json.loads(read('gold/name.json')), {{{metric}}}"
    )
    assert probed(tmp_path, probe, gold, scorer).status == "passed"
