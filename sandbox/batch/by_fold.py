"""Which of the files from a run made elsewhere belong to which fold."""

from collections.abc import Collection
from pathlib import Path

from sandbox.errors import UsageError


def by_fold(path: Path, folds: list[str], all_folds: Collection[str], *, named: bool) -> dict[str, Path]:
    """Map each fold to the entry of a folder that is named by its ID. A single fold may be given a file instead."""
    if len(folds) == 1 and path.is_file():
        return {folds[0]: path}
    hint = "give one --fold ID, or a folder with a file or a folder for each fold, named ID or ID.EXTENSION"
    if not path.is_dir():
        raise UsageError(f"which fold is {path.name} from?", hint)
    found: dict[str, Path] = {}
    for entry in sorted(entry for entry in path.iterdir() if not entry.name.startswith(".")):
        fold = entry.name
        while fold not in all_folds and "." in fold:  # so that 7.jsonl.gz is not passed over
            fold = fold.rpartition(".")[0]
        if fold in found:
            raise UsageError(f"both {found[fold].name} and {entry.name} are from fold {fold}", "put them in one folder")
        if fold in folds:
            found[fold] = entry
        elif not named:
            raise UsageError(f"which fold is {entry.name} from?", hint)
    if missing := [fold for fold in folds if fold not in found and (named or not found)]:
        raise UsageError(f"{path} has nothing for fold {missing[0]}", hint)
    return {fold: found[fold] for fold in folds if fold in found}
