import os
import shutil
import subprocess

import pytest

from sandbox.errors import PolicyError
from sandbox.plan import system
from sandbox.plan.elf import loader_paths
from tests.plan.roots import held_out, link, planner, program, shown
from tests.support import require_program, write_tree

SITE = "lib/python3.12/site-packages"


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = write_tree(tmp_path / "home", {".ssh/id": "key", ".local/share/other/x": "", ".local/lib/other.so": ""})
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    return folder


def python_in(prefix):
    program(prefix / "bin/python3.12")
    link(prefix / "bin/python3", "python3.12")
    return write_tree(prefix, {"lib/python3.12/os.py": ""})


def venv_in(folder, base, files=None):
    link(folder / "bin/python", base / "bin/python3")
    return write_tree(folder, {"pyvenv.cfg": f"home = {base}/bin\n", f"{SITE}/pkg.py": "", **(files or {})})


def search_path(plan):
    return plan.env["PATH"].split(":")[: -len(system.PATH)]


def test_a_venv_brings_its_base_python_through_every_link(root, home):
    python_in(home / ".local/share/uv/python/3.12.1")
    link(home / ".local/share/uv/python/3.12", "3.12.1")
    venv_in(root / ".venv", home / ".local/share/uv/python/3.12")
    for tool in (".venv", ".venv/bin/python"):
        plan = held_out(root, visible=["gold"], tools=[tool], agent={"command": [".venv/bin/python", "x"]}).plan("1")
        names = ["3.12", "3.12.1/bin/python3", "3.12.1/bin/python3.12", "3.12.1/lib/python3.12/os.py"]
        assert shown(plan, str(home)).keys() == {f".local/share/uv/python/{name}" for name in names}
        assert shown(plan, str(root)).keys() == {".venv/bin/python", ".venv/pyvenv.cfg", f".venv/{SITE}/pkg.py"}
        assert search_path(plan) == [f"{root}/.venv/bin"]
        assert plan.turns[0].command == (f"{root}/.venv/bin/python", "x")


def test_a_project_that_is_its_own_venv_is_still_subtracted(root, home):
    venv_in(root, python_in(home / "py"))
    plan = held_out(root, visible=[], tools=["bin/python"]).plan("1")
    assert shown(plan, str(root)).keys() == {"bin/python", "pyvenv.cfg", f"{SITE}/pkg.py"}


def test_a_project_inside_a_tool_is_subtracted(home):
    venv = venv_in(home / "venv", python_in(home / "py"))
    plan = held_out(venv / "eval", visible=[], tools=[str(venv)]).plan("1")
    assert shown(plan, str(venv)).keys() == {"bin/python", "pyvenv.cfg", f"{SITE}/pkg.py"}


def test_answers_are_subtracted_from_a_tool(root, home):
    venv_in(
        root / ".venv", python_in(home / "py"), {f"{SITE}/__pycache__/pkg.cpython-312.pyc": "", "src/x/.git/HEAD": ""}
    )
    plan = planner(root, tools=[".venv"], answers=[".venv/**/pkg.py"]).plan("1")
    assert shown(plan, f"{root}/.venv").keys() == {"bin/python", "pyvenv.cfg"}
    with pytest.raises(PolicyError, match=r"tools\[0\] needs .*, which is absent"):
        planner(root, tools=[".venv"], answers=[".venv"]).plan("1")


def test_a_tool_may_be_hidden_from_the_workspace(root, home):
    venv_in(root / ".venv", python_in(home / "py"))
    plan = planner(root, {"a": ""}, visible=["."], hide=[".venv"], tools=[".venv"]).plan("1")
    assert shown(plan) == {"a": ""}
    assert "pyvenv.cfg" in shown(plan, f"{root}/.venv")


def test_editable_installs_never_lead_back_into_the_project(root, home):
    write_tree(home, dict.fromkeys(["dep/pyproject.toml", "dep/.env", "dep/dep/__init__.py", "b/mod/__init__.py"], ""))
    files = {
        f"{SITE}/own.pth": f"import os\n{root}/src\n{root}/gold\n",
        f"{SITE}/dep.pth": f"{home}/dep\n{home}\n",
        f"{SITE}/__editable___b_finder.py": f"MAPPING: dict = {{'mod': '{home}/b/mod', 'gold': '{root}/gold'}}\n",
    }
    venv_in(root / ".venv", python_in(home / "py"), files)
    link(home / "dep/linked.py", root / "gold/d2.py")
    plan = held_out(root, {"src/m.py": ""}, visible=[{"from": "src", "to": "code"}], tools=[".venv"]).plan("1")
    assert shown(plan, str(root))[f".venv/{SITE}/own.pth"] == "import os\n/workspace/code\n"
    assert all(path.startswith(".venv/") for path in shown(plan, str(root)))
    assert {path for path in shown(plan, str(home)) if not path.startswith("py/")} == {
        "dep/dep/__init__.py",
        "b/mod/__init__.py",
    }


def test_an_editable_checkout_round_the_project_yields_to_hide_and_answers(root, home):
    checkout = write_tree(root.parent, dict.fromkeys(["pyproject.toml", "lib.py", "key.py", "grader/__init__.py"], ""))
    venv_in(root / ".venv", python_in(home / "py"), {f"{SITE}/own.pth": f"{checkout}\n"})
    plan = planner(root, {"__init__.py": ""}, tools=[".venv"], hide=["../grader"], answers=["../key.py"]).plan("1")
    assert {path for path in shown(plan, str(checkout)) if not path.startswith(("home/", "project/.venv/"))} == {
        "lib.py"
    }


def test_a_shim_is_replaced_by_what_it_runs(root, home, monkeypatch):
    python_in(home / ".pyenv/versions/3.12")
    python_in(home / ".pyenv/versions/2.7")
    manager = program(
        home / ".pyenv/pyenv", f'#!/bin/sh\nv=$(cat .python-version) && echo "{home}/.pyenv/versions/$v/bin/$2"'
    )
    program(home / ".pyenv/shims/python3", f'#!/bin/sh\nexec "{manager}" exec "$program" "$@"\n')
    monkeypatch.setenv("PATH", f"{home}/.pyenv/shims:/usr/bin:/bin")
    with pytest.raises(PolicyError, match="found no program behind it"):
        planner(root, tools=["python3"]).plan("1")
    plan = planner(root, {".python-version": "3.12"}, tools=["python3"]).plan("1")
    assert search_path(plan) == [f"{home}/.pyenv/versions/3.12/bin"]
    assert {path.split("/bin/")[0].split("/lib/")[0] for path in shown(plan, str(home))} == {".pyenv/versions/3.12"}


def test_conda_comes_without_its_other_environments(root, home):
    conda = write_tree(python_in(home / "conda"), dict.fromkeys(["conda-meta/h", "ssl/ca", "pkgs/p", ".condarc"], ""))
    write_tree(python_in(conda / "envs/mine"), {"conda-meta/h": ""})
    python_in(conda / "envs/other")
    plan = planner(root, tools=[f"{conda}/envs/mine/bin/python3", str(conda)]).plan("1")
    assert {path.split("/")[0] for path in shown(plan, str(conda))} == {"bin", "lib", "conda-meta", "ssl", "envs"}
    assert {path.split("/")[0] for path in shown(plan, f"{conda}/envs")} == {"mine"}


def test_an_npm_program_brings_its_packages_and_the_node_beside_it(root, home, monkeypatch):
    program(home / "nvm/bin/node")
    modules = home / "npm/node_modules"
    manifests = {
        "@x/cli": {
            "dependencies": {"a": "1", "../../..": "1"},
            "optionalDependencies": {"@x/linux": "1", "@x/mac": "1"},
        },
        "a": {"dependencies": {"b": "1"}},
        "b": {"dependencies": {"a": "1"}},
        "@x/linux": [],
    }
    write_tree(modules, {f"{name}/package.json": data for name, data in (manifests | {"unrelated": {}}).items()})
    program(modules / "@x/cli/cli.js", "#!/usr/bin/env -S node --flag\n")
    link(home / "nvm/bin/cli", "../../npm/node_modules/@x/cli/cli.js")
    monkeypatch.setenv("PATH", f"{home}/nvm/bin:{home}/.local/bin")
    plan = planner(root, tools=["cli"]).plan("1")
    packages = {f"npm/node_modules/{name}/package.json" for name in manifests}
    assert shown(plan, str(home)).keys() == {"nvm/bin/cli", "nvm/bin/node", "npm/node_modules/@x/cli/cli.js", *packages}
    assert search_path(plan) == [f"{home}/nvm/bin"]


def test_a_program_in_a_shared_folder_comes_alone(root, home):
    link(home / ".local/bin/agent", program(home / ".local/share/agent/2.0"))
    program(home / ".local/bin/plain")
    program(home / ".local/bin/neighbour")
    program(root / "bin/solve")
    plan = planner(root, {"lib/x": ""}, tools=["~/.local/bin/agent", "~/.local/bin/plain", "bin/solve"]).plan("1")
    assert shown(plan, str(home)).keys() == {".local/bin/agent", ".local/share/agent/2.0", ".local/bin/plain"}
    assert shown(plan, str(root)).keys() == {"bin/solve"}


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        *((folder, "much more than a tool") for folder in ("~", "~/.local", ".", "..", "/")),
        ("no-such-program", "is not on PATH"),
        (".venv", "does not exist"),
        ("./stale", "needs /gone/python"),
        ("./orphan", "needs gone, which is not on PATH"),
    ],
)
def test_tools_that_are_refused(root, home, tool, message):
    program(root / "stale", "#!/gone/python\n")
    program(root / "orphan", "#!/usr/bin/env gone\n")
    with pytest.raises(PolicyError, match=message):
        planner(root, tools=[tool]).plan("1")


def test_the_launchers_path_does_not_leak_in(root, home, monkeypatch):
    monkeypatch.setenv("PATH", f"{home}/bin:/usr/bin:/bin")
    assert search_path(planner(root, tools=["sh"]).plan("1")) == []


def test_a_binary_brings_the_libraries_on_its_own_search_path(root, tmp_path):
    compiler = require_program("cc")
    write_tree(tmp_path, {"dep/f.c": "int f(void) { return 0; }", "app/m.c": "int f(void); int main() { return f(); }"})
    subprocess.run([compiler, "-shared", "-fPIC", "-o", "dep/libf.so", "dep/f.c"], cwd=tmp_path, check=True)
    subprocess.run(
        [compiler, "-o", "app/m", "app/m.c", "-Ldep", "-lf", "-Wl,-rpath,$ORIGIN/../dep"], cwd=tmp_path, check=True
    )
    assert shown(planner(root, tools=["../app/m"]).plan("1"), str(tmp_path)).keys() == {"app/m", "dep/libf.so"}
    for size in (700, 70, 7):
        shutil.copy(tmp_path / "app/m", tmp_path / "cut")
        os.truncate(tmp_path / "cut", size)
        assert loader_paths(f"{tmp_path}/cut") == []
