"""Find all that a named program or environment needs, so that naming it is enough."""

import glob
import os
import re
import shlex
import shutil
import stat
import subprocess
from dataclasses import dataclass, field

from sandbox.errors import PolicyError
from sandbox.paths.files import walk
from sandbox.paths.links import follow
from sandbox.paths.names import absolute, is_within, join, lineage, normalise
from sandbox.plan import system
from sandbox.plan.disk import ABSENT_NAMES, Disk
from sandbox.plan.elf import loader_paths
from sandbox.plan.packages import editable_paths, node_packages, path_files
from sandbox.plan.tree import unreadable_error

EDITABLE = " (an editable install)"
"""Ends the rule of a path that only came along with an environment, which works without it."""

# An installation with one of these at its top is mounted whole: a venv, conda, a JDK, Go.
_WHOLE_MARKERS = ("pyvenv.cfg", "conda-meta", "lib/jvm.cfg", "pkg/tool")
_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
_CONDA_EXTRAS = ("envs", "pkgs", "conda-bld", ".condarc")
_SHARED_IN_HOME = ("", ".local", ".local/share", ".local/state", ".config", ".cache")
_SHARED = ("/opt", "/home", "/srv", "/var", "/mnt", "/etc", "/run", "/tmp", "/usr/local")  # noqa: S108 - never mounted
_SHIM_MANAGER = re.compile(r'^exec "?([^"\s]+|(?<=")[^"]+)"? exec ', re.MULTILINE)
_WRAPPED_SCRIPT = re.compile(r'"\$basedir/([^"]+)"')


@dataclass
class Toolset:
    """What the tools add to a root. Every path is shown at its own host path."""

    paths: dict[str, str] = field(default_factory=dict)
    """Real files and folders, and the links that lead to them, each with its rule."""
    search_path: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """Parts of those folders that the tool does not need, each with the reason."""
    path_files: list[str] = field(default_factory=list)
    """Python's `.pth` files that point back into the project."""


def find_tools(tools: list[tuple[str, str]], project: str, *, has_image: bool) -> Toolset:
    """Resolve (name or path, rule) pairs. With an image, bare program names are left to the image."""
    finder = _Finder(project, has_image)
    for name, rule in tools:
        finder.add(name, rule)
    found = finder.found
    found.paths = {path: rule for path, rule in found.paths.items() if not _is_covered(path, found, project)}
    # An interpreter that only came along must not shadow a tool that was named.
    folders = dict.fromkeys((*found.search_path, *finder.interpreter_folders))
    found.search_path = [folder for folder in folders if folder not in system.PATH]
    return found


def _is_covered(path: str, found: Toolset, project: str) -> bool:
    """Tell whether another of the tools' folders shows a path already."""
    for above in lineage(path):
        if above == project or above in found.left_out or os.path.basename(above) in ABSENT_NAMES:
            return False
        if above != path and above in found.paths:
            return True
    return False


class _Finder:
    def __init__(self, project: str, has_image: bool) -> None:
        self.found = Toolset()
        self.interpreter_folders: list[str] = []
        self._project = project
        self._has_image = has_image
        self._rule = ""
        self._seen: set[str] = set()

    def add(self, name: str, rule: str) -> None:
        self._rule = rule
        path = absolute(os.path.expanduser(name), self._project)
        is_bare = "/" not in name and not name.startswith((".", "~")) and not os.path.isdir(join(path, "bin"))
        if is_bare and self._has_image:
            return
        if is_bare and (program := _which(name)):
            path = program
        if os.path.isdir(path):
            self._add_folder(path)
        elif os.path.isfile(path):
            self._add_command(path, self.found.search_path)
        elif is_bare:
            raise PolicyError(f"{rule}: {name} is not on PATH", "install it, or give the path to it")
        else:
            raise PolicyError(f"{rule}: {path} does not exist", "name a program, or an environment's folder")

    def _add_folder(self, folder: str) -> None:
        real = os.path.realpath(folder)
        if self._is_shared(real) and not system.contains(real):
            raise PolicyError(
                f"{self._rule}: {folder} holds much more than a tool",
                "name the program itself, or its own environment; use `visible` for data",
            )
        self._mount(folder)
        self._add_prefix(real)
        self.found.search_path.append(join(folder, "bin") if os.path.isdir(join(folder, "bin")) else folder)

    def _add_command(self, path: str, search_path: list[str]) -> None:
        """Add a program that is to be found by its name."""
        path = self._behind_shim(path)
        search_path.append(os.path.dirname(path))
        self._add_program(path)

    def _add_program(self, path: str) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        links, real = follow(path)
        if not os.path.isfile(real):
            raise PolicyError(f"{self._rule} needs {path}, which does not exist", "repair or reinstall the tool")
        self._mount(path)
        if self._has_image and self._is_system_file(real):
            return
        self._require_readable(real)
        if self._is_system_file(real):
            self._add_settings(os.path.basename(path))
        for hop in (*links, real):
            folder = os.path.dirname(hop)
            if os.path.basename(folder) in ("bin", "sbin") and (hop == real or _is_venv(os.path.dirname(folder))):
                self._add_prefix(os.path.dirname(folder), hop)
        for package in node_packages(real):
            self._mount(package)
        self._add_interpreter(path, real)
        if not self._is_system_file(real):
            for needed in loader_paths(real):
                self._mount(needed)

    def _add_settings(self, name: str) -> None:
        """Add the folders in /etc that bear a system program's name, if all that they hold is for any user to read."""
        for folder in filter(os.path.isdir, (f"/etc/{name}", f"/etc/{name}.d")):
            paths = (folder, *(entry.path for _, entry in walk(folder, on_error=lambda _: None)))
            if all(os.lstat(path).st_mode & stat.S_IROTH for path in paths):
                self._mount(folder)

    def _add_prefix(self, prefix: str, program: str | None = None) -> None:
        """Add the installation that has `bin` and `lib` in this real folder."""
        if self._is_system_file(prefix):
            return
        is_project_venv = prefix == self._project and _is_venv(prefix)
        if self._is_shared(prefix) and not is_project_venv:
            # Python configured with --prefix=~/.local keeps its library beside everything else's.
            if program and os.path.basename(program).startswith("python"):
                for landmark in glob.glob(f"{glob.escape(prefix)}/lib/python*/os.py"):
                    self._mount(os.path.dirname(landmark))
            return
        if prefix in self._seen:
            return
        self._seen.add(prefix)
        if _is_installation(prefix) and not is_project_venv:
            self._mount(prefix)
        elif any(os.path.isdir(join(prefix, part)) for part in ("lib", "lib64", "libexec")):
            for part in _PREFIX_PARTS:
                self._mount(join(prefix, part))
        if os.path.isdir(join(prefix, "conda-meta")):
            reason = "conda's other environments, package cache and settings are absent by default"
            extras = (join(prefix, name) for name in _CONDA_EXTRAS)
            self.found.left_out |= dict.fromkeys(filter(os.path.lexists, extras), reason)
        if _is_venv(prefix):
            self._add_base_python(prefix)
        self._add_editable_installs(prefix)

    def _add_base_python(self, venv: str) -> None:
        if os.path.lexists(python := join(venv, "bin/python")) and not self._has_image:
            self._add_program(python)
        # A venv made with --copies has no link to follow.
        with open(join(venv, "pyvenv.cfg"), errors="surrogateescape") as file:
            home = re.search(r"^home\s*=\s*(/.*?)\s*$", file.read(), re.MULTILINE)
        if home and os.path.isdir(home[1]):
            links, real = follow(home[1])
            self._mount_links(links)
            self._add_prefix(os.path.dirname(real), python)

    def _add_editable_installs(self, prefix: str) -> None:
        for path_file, targets in path_files(prefix).items():
            for target in targets:
                real = os.path.realpath(target)
                if is_within(real, prefix):
                    continue
                if not is_within(real, self._project):
                    self._add_editable(target)
                elif path_file.endswith(".pth") and path_file not in self.found.path_files:
                    self.found.path_files.append(path_file)

    def _add_editable(self, target: str) -> None:
        # Nobody named these paths, so a link in the checkout must not bring in a part of the project.
        for path in editable_paths(target):
            if not is_within(os.path.realpath(path), self._project):
                self._mount(path, EDITABLE)

    def _add_interpreter(self, path: str, real: str) -> None:
        head = _head(real)
        if not head.startswith("#!") or not (words := head[2:].partition("\n")[0].split()):
            return
        if os.path.basename(words[0]) == "env":
            name = next((word for word in words[1:] if not word.startswith("-") and "=" not in word), "sh")
            self._add_by_name(name, beside=path)
        else:
            self._add_program(words[0])
        # pnpm and Yarn install a shell script that runs the package's own script with Node.
        for wrapped in _WRAPPED_SCRIPT.findall(head):
            script = normalise(join(os.path.dirname(real), wrapped))
            if "node_modules/" in script and os.path.isfile(script):
                self._add_program(script)

    def _add_by_name(self, name: str, beside: str) -> None:
        if name in ("sh", "bash"):
            return
        # The interpreter next to a script, as in nvm's bin folder, is the one it was installed for.
        found = shutil.which(name, path=os.path.dirname(beside)) or (None if self._has_image else _which(name))
        if found:
            self._add_command(found, self.interpreter_folders)
        elif not self._has_image:
            raise PolicyError(f"{self._rule}: {beside} needs {name}, which is not on PATH", f"install {name}")

    def _behind_shim(self, path: str) -> str:
        """Ask a version manager, such as pyenv, mise or rustup, which program its shim runs in this project."""
        rustup = join(os.path.dirname(path), "rustup")
        if path != rustup and os.path.exists(rustup) and os.path.samefile(path, rustup):
            manager = rustup
        elif os.path.basename(os.path.dirname(path)) != "shims":
            return path
        elif os.path.basename(real := os.path.realpath(path)) == "mise":
            manager = real
        elif match := _SHIM_MANAGER.search(_head(path)):
            manager = match[1]
        else:
            return path
        command = [manager, "which", os.path.basename(path)]
        try:
            environment = {**os.environ, "PWD": self._project, "PYENV_DIR": self._project}
            done = subprocess.run(
                command, cwd=self._project, env=environment, input=b"", capture_output=True, timeout=30, check=True
            )
        except (OSError, subprocess.SubprocessError) as error:
            raise PolicyError(
                f"{self._rule}: {path} is a shim, and `{shlex.join(command)}` found no program behind it",
                "select a version that has it, or give the path to the program itself",
            ) from error
        return absolute(os.fsdecode(done.stdout).strip(), self._project)

    def _mount(self, path: str, note: str = "") -> None:
        links, real = follow(path)
        if os.path.exists(real) and not self._is_shared(real):
            self._mount_links(links)
            if not self._is_system_file(real):
                self.found.paths.setdefault(real, self._rule + note)

    def _mount_links(self, links: list[str]) -> None:
        for link in links:
            if not self._is_system_file(link):
                self.found.paths.setdefault(link, self._rule)

    def _require_readable(self, real: str) -> None:
        disk = Disk()
        if (status := disk.stat(real)) and not disk.agent_can_read(real, status):
            raise unreadable_error(real, self._rule)

    def _is_system_file(self, path: str) -> bool:
        """Tell whether the system shows a path: in /usr, say, but not in a project that lives there."""
        return system.contains(path) and not (is_within(path, self._project) and system.contains(self._project))

    def _is_shared(self, real: str) -> bool:
        """Tell whether a folder holds more than one tool's files, and so must never be mounted whole."""
        home = os.path.realpath(os.path.expanduser("~"))
        shared = [*_SHARED, *(join(home, name) for name in _SHARED_IN_HOME)]
        if real == self._project or not _is_installation(real):  # a project inside one is subtracted from it
            shared.append(self._project)
        is_a_home = real == "/root" or os.path.dirname(real) == "/home" or os.path.basename(real) == ".local"
        return is_a_home or any(is_within(folder, real) for folder in shared)


def _is_installation(folder: str) -> bool:
    return any(os.path.exists(join(folder, marker)) for marker in _WHOLE_MARKERS)


def _is_venv(folder: str) -> bool:
    return os.path.isfile(join(folder, "pyvenv.cfg"))


def _which(name: str) -> str | None:
    found = shutil.which(name)
    return normalise(os.path.abspath(found)) if found else None


def _head(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read(4096))
