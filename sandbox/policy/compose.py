"""A compose file with one service, as the keys of a policy. What has no equal here is refused by name."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandbox.errors import PolicyError
from sandbox.policy.text_files import read_text, shown
from sandbox.policy.yaml_reader import plain, read_yaml

IMAGE_USER, IMAGE_WORKDIR = "{image.user}", "{image.workdir}"

_READ = "image build environment working_dir user network_mode mem_limit cpus deploy command entrypoint"
_NO_MATTER = "init tty stdin_open container_name hostname stop_grace_period restart labels platform expose ports"
_VARIABLE = re.compile(r"\$\$|\$\{(?P<name>\w+)(?::?-(?P<default>[^}]*))?\}|\$(?P<bare>\w+)")


@dataclass(frozen=True, slots=True, kw_only=True)
class Start:
    """What a container runs by itself, such as its services. It is run only if it has either part."""

    entrypoint: tuple[str, ...] | None = None
    """None stands for the image's."""
    command: tuple[str, ...] = ()


def as_container(image: dict[str, Any]) -> dict[str, Any]:
    """Return the keys that make a sandbox on an image behave as its container would."""
    return {"image": image, "system": {"user": IMAGE_USER, "workdir": IMAGE_WORKDIR, "writable": True}}


def read_compose(file: Path, variables: Mapping[str, str]) -> tuple[dict[str, Any], Start]:
    """Return a policy's keys for the one service, and how that starts. Raises PolicyError."""
    documents = read_yaml(read_text(file, 1 << 20), shown(file))
    return from_compose(plain(documents[0].data) if documents else None, file, variables)


def from_compose(data: Any, file: Path, variables: Mapping[str, str]) -> tuple[dict[str, Any], Start]:
    """Do the same for a file's data."""
    try:
        services = data["services"]
        if len(services) != 1:
            message = f"{shown(file)} has several containers ({', '.join(services)}), and a sandbox is one"
            raise PolicyError(message, "start the services inside it, from the image's ENTRYPOINT")
        return _service(_filled(next(iter(services.values())) or {}, shown(file), variables), file)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise PolicyError(f"{shown(file)} is not a compose file with one service: {error!r}") from None


def without_variables(text: str, where: str, known: Mapping[str, str]) -> str:
    """Give each `${NAME:-default}` its default. Someone else's file gets nothing from the launcher's environment."""

    def value(match: re.Match[str]) -> str:
        if (name := match["name"] or match["bare"]) in known:
            return known[name]
        if name and match["default"] is None:
            hint = "set the value in the policy, under `env` or `secrets`"
            raise PolicyError(f"{where} asks for the host's variable {name}", hint)
        return "$" if match[0] == "$$" else match["default"]

    return _VARIABLE.sub(value, text)


def _filled(value: Any, where: str, known: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(inner, where, known) for key, inner in value.items()}
    if isinstance(value, list):
        return [_filled(inner, where, known) for inner in value]
    return without_variables(value, where, known) if isinstance(value, str) else value


def _service(service: dict[str, Any], file: Path) -> tuple[dict[str, Any], Start]:
    resources = (service.get("deploy") or {}).get("resources") or {}
    unknown = [key for key in service if key not in f"{_READ} {_NO_MATTER}".split() and not key.startswith("x-")]
    unknown += ["devices"] * ("devices" in (resources.get("reservations") or {}))
    unknown += ["network_mode"] * (service.get("network_mode", "none") not in ("none", "bridge"))
    if unknown:
        raise PolicyError(f"{shown(file)} has {', '.join(unknown)}, which a sandbox cannot give")
    keys = as_container(_image(service, file.parent))
    keys["system"] |= {
        ours: service[key] for key, ours in (("user", "user"), ("working_dir", "workdir")) if key in service
    }
    keys["env"] = _mapping(service.get("environment"))
    keys["network"] = {"allow": [] if service.get("network_mode") == "none" else ["*"]}
    limits = {"memory": service.get("mem_limit"), "cpus": service.get("cpus")} | (resources.get("limits") or {})
    keys["limits"] = {
        key: in_bytes(limits[key]) if key == "memory" else limits[key] for key in ("memory", "cpus") if limits[key]
    }
    entrypoint = _words(service["entrypoint"]) if "entrypoint" in service else None
    return keys, Start(entrypoint=entrypoint, command=_words(service.get("command")))


def in_bytes(size: object) -> int:
    """Read a size as Docker does, to which `1g` and `1gb` are both a GiB. Raises ValueError."""
    text = str(size).strip().lower().removesuffix("b").removesuffix("i")
    power = "kmgt".find(text[-1:]) + 1
    return int(float(text[:-1] if power else text) * 1024**power)


def _image(service: dict[str, Any], folder: Path) -> dict[str, Any]:
    if "image" in service and "build" not in service:
        return {"name": service["image"]}
    build = service.get("build", ".")
    build = build if isinstance(build, dict) else {"context": build}
    if unknown := build.keys() - {"context", "dockerfile", "args"}:
        raise PolicyError(f"the build in {shown(folder)} has {', '.join(unknown)}, which is not supported")
    context = os.path.normpath(folder / build.get("context", "."))
    dockerfile = os.path.join(context, build.get("dockerfile", "Dockerfile"))
    return {"dockerfile": dockerfile, "context": context, "args": _mapping(build.get("args"))}


def _mapping(value: Any) -> dict[str, Any]:
    """A name with no value would be the host's variable, and is left out."""
    pairs = value.items() if isinstance(value, dict) else (text.split("=", 1) for text in value or () if "=" in text)
    return {name: text for name, text in pairs if text is not None}


def _words(value: Any) -> tuple[str, ...]:
    return tuple(shlex.split(value) if isinstance(value, str) else map(str, value or ()))
