"""A query leaks whatever its aliases, case and spacing. Others over the same schema do not."""

import json
import re
from pathlib import Path

import pytest

from tests.leaks.projects import paths, scan_all
from tests.support import write_tree

QUERIES = [line.rstrip(";") for line in Path(__file__).with_name("concerts.sql").read_text().splitlines()]
SCHEMA = """CREATE TABLE stadium (stadium_id int, location text, name text, capacity int, highest int);
CREATE TABLE singer (singer_id int, name text, country text, song_name text, song_release_year text, age int);
CREATE TABLE concert (concert_id int, concert_name text, theme text, stadium_id int REFERENCES stadium, year text);
CREATE TABLE singer_in_concert (concert_id int REFERENCES concert, singer_id int REFERENCES singer);
"""


def renamed(query):
    return re.sub(r"\bT(\d)", lambda alias: "_stuv"[int(alias[1])], re.sub(r" AS (T[12])", r" \1", query))


def clauses(query):
    return re.split(r" (?=FROM|WHERE|JOIN|GROUP|ORDER)", renamed(query))


FORMS = {
    "plain.sql": lambda query: f"{query};\n",
    "tight.sql": lambda query: re.sub(r" ?([,=<>]) ?", r"\1", renamed(query)).lower(),
    "laid out.sql": lambda query: "  -- a step\n".join(clauses(query)) + ";\n",
    "notes.md": lambda query: f"Run `` {renamed(query)} `` and see.\n",
    "log.json": lambda query: json.dumps({"sql": "\n".join(clauses(query)).replace("'", '"'), "db": "concerts"}),
    "report.py": lambda query: "rows = run(\n" + "".join(f'    "{part} "\n' for part in clauses(query)) + ")\n",
}


def project(root, layout, files):
    items = [{"id": f"q{at}", "db_id": "concerts", "query": query} for at, query in enumerate(QUERIES)]
    rule = {"path": "dev.json", "records": "id"}
    answer = {"files": "gold/{held.id}.sql", "records": rule, "fields": rule | {"fields": ["query"]}}[layout]
    policy = {"folds": {"items": "dev.json"}, "visible": ["docs"], "answers": [answer], "agent": {"command": ["true"]}}
    gold = {f"gold/{item['id']}.sql": f"{item['query']};\n" for item in items}
    return write_tree(root, {"sandbox.yaml": policy, "dev.json": json.dumps(items), **gold, **files})


@pytest.mark.parametrize("layout", ["files", "records", "fields"])
def test_each_query_leaks_by_its_own_copies_alone(tmp_path, layout):
    files = {f"docs/{at}/{name}": form(query) for at, query in enumerate(QUERIES) for name, form in FORMS.items()}
    results = scan_all(project(tmp_path, layout, files | {"docs/schema.sql": SCHEMA}))
    found = {(fold, path) for fold, result in results.items() for path in paths(result.findings)}
    assert found == {(f"q{path.split('/')[1]}", path) for path in files}


@pytest.mark.parametrize(
    ("name", "gold"),
    [
        ("dev_gold.sql", "".join(f"{query}\tconcerts\n" for query in QUERIES)),
        ("all.sql", "".join(f"-- One more; see above\n{query};\n" for query in QUERIES)),
        ("dev.jsonl", "".join(json.dumps({"SQL": query}) + "\n" for query in QUERIES)),
    ],
    ids=["spider", "statements", "json"],
)
def test_a_file_of_queries_leaks_by_any_whole_one(tmp_path, name, gold):
    query = "select s.name from singer s join singer m on s.mentor_id=m.singer_id where m.age>50"
    leaks = {
        "docs/same.sql": query,
        "docs/commented out.sql": f"-- {query}\nSELECT 1;",
        "docs/view.sql": f"CREATE VIEW juniors AS ({query});",
        "docs/qualified.sql": "SELECT DISTINCT x.country FROM singer x WHERE x.age > 20",
        "docs/and.md": f"Run {query} and read the names.",
        "docs/and then.md": f"Run {query} and then stop.",
        "docs/on.md": f"Run {query} on the server.",
    }
    decoys = {
        "docs/longer.sql": f"{query} and s.age < 30",
        "docs/unlike.sql": f"{query} and country not like 'F%'",
        "docs/flag.sql": f"{query} or not retired",
        "docs/alias.sql": f"{query} and it.age = 1",
        "docs/collated.sql": f"{query} and country collate nocase = 'peru'",
        "docs/ordered.sql": f"{query} and retired order by age",
        "docs/other number.sql": query.replace("50", "500"),
        "docs/other side.sql": query.replace("m.age", "s.age"),
    }
    policy = {"visible": ["docs"], "answers": [name], "agent": {"command": ["true"]}}
    result = scan_all(write_tree(tmp_path, {"sandbox.yaml": policy, name: gold} | leaks | decoys))["1"]
    assert paths(result.findings) == sorted(leaks)


STOCK = "SELECT name FROM sqlite_master WHERE type = 'table';\n"
PATCH = f"--- a/q.sql\n+++ b/q.sql\n@@ -1,3 +1,3 @@\n SELECT 1;\n {STOCK}-DELETE FROM singer;\n+DELETE FROM concert;\n"


@pytest.mark.parametrize(
    ("gold", "text", "is_leak"),
    [
        (STOCK, f"{STOCK[:-2]}\n\nOn any database, that lists them.", True),
        (STOCK, f"query: {STOCK[:-2]}\norder: 3", True),
        (f"DROP TABLE old;\n{STOCK}VACUUM;\n", STOCK, False),
        (PATCH, f"SELECT 1;\n{STOCK}DELETE FROM singer;\n", False),
    ],
    ids=["before prose", "in YAML", "a step of a program", "a patch's context"],
)
def test_a_short_query_leaks_only_where_it_is_an_answer_by_itself(tmp_path, gold, text, is_leak):
    policy = {"visible": ["docs"], "answers": ["gold"], "agent": {"command": ["true"]}}
    result = scan_all(write_tree(tmp_path, {"sandbox.yaml": policy, "gold": gold, "docs/q.sql": text}))["1"]
    assert bool(result.findings) == is_leak
