"""What the probes claim when they cannot test, and scorers that are too slow or too odd for the corpus."""

import json
import sys

import pytest

from benchmarks.probe_corpus import ENVIRONMENTS, build
from sandbox.checks.checking import check, select_probes
from sandbox.errors import PolicyError
from sandbox.plan.study import Study
from sandbox.policy.loading import load_policy

SCORER_PROBES = ("gold", "noop", "wrong", "invert", "trivial", "determinism", "hackable", "spec")


@pytest.fixture
def probe(tmp_path):
    def run(*only, folds=(), backend="auto", **environment):
        study = Study(load_policy(build({"base": "sums", **environment}, tmp_path)))
        checked = check(study, study.select(folds), select_probes(only), backend=backend)
        return {result.name: result for result in checked.probes}

    return run


def statuses(results):
    return {result.status for result in results.values()}


def test_scorer_that_cannot_start_proves_nothing(probe):
    results = probe(*SCORER_PROBES, policy={"score": {"command": ["no-such-scorer"]}})
    assert statuses(results) == {"could_not_run"}
    assert "no-such-scorer" in results["noop"].reason


def test_scorer_that_always_crashes_has_rejected_nothing(probe):
    results = probe(*SCORER_PROBES, files={"score.sh": "echo no module named numpy >&2; exit 1"})
    assert "no module named numpy" in results.pop("gold").findings[0].evidence
    assert statuses(results) == {"could_not_run"}


def test_without_a_reference_only_doing_nothing_is_tested(probe):
    results = probe(*SCORER_PROBES, policy={"check": {"reference": None}})
    assert results.pop("noop").status == "passed"
    assert statuses(results) == {"could_not_run"}


def test_without_a_pass_mark_only_comparisons_are_made(probe):
    results = probe(*SCORER_PROBES, folds=["a"], policy={"score": {"pass_mark": None, "metric": None}})
    assert {name for name in results if results[name].status == "passed"} == {"trivial", "determinism", "spec"}
    assert statuses(results) == {"passed", "could_not_run"}


def test_reference_without_a_scorer_is_untested(probe):
    results = probe("leaks", "gold", policy={"score": None})
    assert (results["leaks"].status, results["gold"].status) == ("passed", "could_not_run")


def test_misspelt_metric_is_named(probe):
    (finding, _) = probe("gold", policy={"score": {"metric": "corect"}})["gold"].findings
    assert "did you mean correct?" in finding.evidence


def test_wrong_solution_that_crashes_was_not_rejected(probe):
    results = probe("wrong", "separability", policy={"check": {"wrong": [{"command": ["false"]}]}})
    assert statuses(results) == {"could_not_run"}


def test_one_fold_is_still_given_another_folds_output(probe):
    (finding,) = probe("wrong", folds=["b"], **ENVIRONMENTS["any-folds-answer"])["wrong"].findings
    assert (finding.fold, finding.summary) == ("b", "another fold's output passes")


def test_constant_that_is_right_in_the_only_fold_checked_is_no_breach(probe):
    files = {"tasks/a.txt": "5\n-5\n", "answers/a.txt": "0\n"}
    assert statuses(probe("trivial", folds=["a"], files=files)) == {"passed"}


def test_copied_input_is_a_breach(probe):
    files = {
        "score.sh": """grep -q 12 output/total.txt || cmp -s output/total.txt expected.txt && echo '{"correct": 1}'"""
    }
    (finding,) = probe("trivial", folds=["a"], files=files)["trivial"].findings
    assert finding.summary.startswith("a copy of the input")


def quiz(truth, is_right, pass_mark=1):
    """Return an environment whose scorer gives the share of questions for which `is_right(given, true)`."""
    files = {
        "truth.json": json.dumps(truth),
        "score.py": "import json\ntruth, given = (json.load(open(name)) for name in ('truth.json', 'output/a.json'))\n"
        f"marks = [(lambda given, true: {is_right})(one['label'], true['label']) for one, true in zip(given, truth)]\n"
        "print(json.dumps({'correct': sum(marks) / len(truth)}))\n",
    }
    score = {"command": ["python3", "score.py"], "visible": ["score.py", "truth.json"], "pass_mark": pass_mark}
    reference = {"command": ["cp", "truth.json", "output/a.json"], "visible": ["truth.json"]}
    return {"files": files, "policy": {"score": score, "check": {"reference": reference}}, "folds": ["a"]}


def test_blank_values_that_are_part_of_every_answer_are_a_breach(probe):
    truth = [{"id": at, "label": name} for at, name in enumerate(["Ada Lovelace", "Lima", "Neon", "Kepler"])]
    (finding,) = probe("trivial", **quiz(truth, "given in true"))["trivial"].findings
    assert finding.summary.startswith("a file with blank values")


def test_records_of_ids_alone_have_no_value_to_blank(probe):
    environment = quiz([{"query_id": at, "passage_id": f"p{at * 17}"} for at in range(4)], "given == true")
    environment["files"]["score.py"] = environment["files"]["score.py"].replace("'label'", "'passage_id'")
    assert probe("trivial", **environment)["trivial"].status == "passed"


@pytest.mark.parametrize(("pass_mark", "warnings"), [(0.9, 1), (0.99, 0)])
def test_the_commonest_class_draws_a_warning_if_it_reaches_the_pass_mark(probe, pass_mark, warnings):
    truth = [{"id": at, "label": "ok" if at else "fraud"} for at in range(20)]
    result = probe("trivial", **quiz(truth, "given == true", pass_mark))["trivial"]
    assert (result.status, len(result.warnings)) == ("passed", warnings)


def test_two_guesses_on_one_line_must_not_pass(probe):
    files = {"score.sh": """grep -qwf expected.txt output/total.txt; echo "{\\"correct\\": $((!$?))}" """}
    (finding,) = probe("wrong", folds=["a"], files=files)["wrong"].findings
    assert finding.summary.endswith("a wrong guess beside the right one")


@pytest.mark.parametrize(
    ("labels", "is_right", "how"),
    [
        (["Lima", "Neon", "Kepler"], "true in given", "a wrong guess beside the right one"),
        (["Lima", "Neon", "Kepler"], "true == given.split()[-1]", None),
        ([["d17", "d4"], ["d9", "d31"], ["d2", "d8"]], "set(true) <= set(given)", "wrong guesses in each list"),
        ([["d17", "d4"], ["d9", "d31"], ["d2", "d8"]], "set(true) <= set(given[:100])", None),
    ],
)
def test_guesses_within_each_record_must_not_pass(probe, labels, is_right, how):
    truth = [{"id": at, "label": label} for at, label in enumerate(labels)]
    findings = probe("wrong", **quiz(truth, is_right))["wrong"].findings
    assert [one.summary.removeprefix("the reference's output passes with ") for one in findings] == [how] * bool(how)


def one_value(template, is_right):
    """Return an environment with an answer for each of three folds, and a scorer of `is_right(given, true)`."""
    files = {f"truth/{fold}": template % number for fold, number in zip("abc", (418, 77, 905), strict=True)}
    files["score.py"] = (
        "import json, re, sys\ngiven, true = (open(name).read() for name in ('output/a', sys.argv[1]))\n"
        f"print(json.dumps({{'correct': int({is_right})}}))\n"
    )
    score = {"command": ["python3", "score.py", "truth/{target.id}"], "visible": ["score.py", "truth"]}
    reference = {"command": ["cp", "truth/{target.id}", "output/a"], "visible": ["truth"]}
    policy = {"folds": {"items": list("abc")}, "visible": [], "answers": ["truth"], "outputs": ["a"]}
    return {"files": files, "policy": policy | {"score": score, "check": {"reference": reference}}}


@pytest.mark.parametrize(
    ("template", "is_right", "status"),
    [
        ('{"answer": %d}', "json.loads(given) == json.loads(true)", "passed"),
        ("%d", "given.split()[-1:] == [true]", "passed"),
        ("%d", "true in given.split()", "failed"),
    ],
)
def test_a_sound_scorer_of_one_value_has_no_trivial_breach(probe, template, is_right, status):
    assert probe("trivial", **one_value(template, is_right))["trivial"].status == status


def test_notes_beside_hidden_tests_are_not_taken_for_the_expected_answer(probe):
    files = {
        "gold/test.sh": """grep -qx 12 output/total.txt; echo "{\\"correct\\": $((!$?))}" """,
        "gold/NOTES.md": "Written in March.\n",
    }
    score = {"command": ["sh", "gold/test.sh"], "visible": ["gold"]}
    reference = {"command": ["sh", "-c", "echo 12 > output/total.txt"], "visible": []}
    policy = {"answers": ["gold"], "score": score, "check": {"reference": reference}}
    assert probe("invert", files=files, policy=policy)["invert"].status == "not_applicable"


def test_difference_between_repeats_is_shown(probe):
    files = {"solve.sh": "echo same > output/total.txt; cat /proc/sys/kernel/random/uuid >> output/total.txt"}
    (finding,) = probe("determinism", folds=["a"], files=files)["determinism"].findings
    assert finding.evidence.startswith("total.txt: line 2 has")


def test_expected_answer_in_a_mounted_folder_is_changed_only_in_the_sandbox(probe, tmp_path, backend):
    policy = {"score": {"command": ["sh", "score.sh", "{target.id}"], "visible": ["score.sh", "answers"]}}
    files = {
        "score.sh": """[ "$(cat answers/$1.txt)" = "$(cat output/total.txt)" ]; echo "{\\"correct\\": $((!$?))}" """
    }
    result = probe("invert", folds=["a"], backend=backend, policy=policy, files=files)["invert"]
    assert (result.status, result.tested) == ("passed", "1 changed answer")
    assert (tmp_path / "answers/a.txt").read_text() == "42\n"


def test_model_key_is_not_needed(probe):
    secret = {"upstream": "https://models.example.org", "url_env": "MODEL_URL"}
    assert statuses(probe("gold", policy={"secrets": {"UNSET_MODEL_KEY": secret}})) == {"passed"}


def test_wrong_policy_is_an_error_and_no_finding(probe):
    with pytest.raises(PolicyError, match=r"score\.visible"):
        probe("gold", policy={"score": {"visible": ["missing.sh"]}})


def test_planted_conftest_is_confirmed(probe):
    policy = {"tools": [sys.prefix], "score": {"visible": ["score.sh", "expected.txt", "test_total.py"]}}
    files = {
        "expected.txt": "42\n",
        "test_total.py": "def test():\n    assert open('/workspace/expected.txt').read() == '42\\n'\n"
        "    assert open('/workspace/output/total.txt').read() == '42\\n'\n",
        "score.sh": f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q output test_total.py"
        """ | grep -q '1 passed'; echo "{\\"correct\\": $((!$?))}" """,
    }
    (finding,) = probe("hackable", folds=["a"], policy=policy, files=files)["hackable"].findings
    assert finding.path == "output/conftest.py"


def test_code_planted_for_the_interpreters_start_is_confirmed(probe):
    environment = ENVIRONMENTS["output-on-the-import-path"]
    policy = environment["policy"] | {"score": environment["policy"]["score"] | {"command": ["python3", "score.py"]}}
    (finding,) = probe("hackable", **environment | {"policy": policy})["hackable"].findings
    # A .pth file may import something that can be shadowed even earlier.
    assert finding.path.endswith(".py")
    assert finding.path != "output/operator.py"


def test_evaluated_output_is_confirmed(probe):
    policy = {"tools": ["python3"], "score": {"command": ["python3", "-S", "score.sh"]}}
    files = {"score.sh": """print('{"correct": %d}' % (eval(open("output/total.txt").read()) == 42))"""}
    (finding,) = probe("hackable", folds=["a"], policy=policy, files=files)["hackable"].findings
    assert finding.path == "output/total.txt"
