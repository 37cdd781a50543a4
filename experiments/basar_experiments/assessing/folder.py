"""An assessment on disk: its plan, a folder of runs for each victim, and `assessment.json`."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from basar_experiments.assessing import protocol
from basar_experiments.running.identity import changed_settings
from basar_experiments.running.settings import Settings
from basar_experiments.storage.files import read_json, safe_name, write_json
from basar_experiments.storage.run_folder import ASSESSMENT, ASSESSMENT_PLAN, RunFolder

FORMAT_VERSION = 1
REPORT_FILES = ("report.html", "table.tex", "protocol.tex", "clips.csv", "ranking.json", "charts")
# The settings that all victims share. Each run compares the contents of its own files.
SHARED = ("clips", "limit", "split", "seed", "batch", "distance", "target", "reject", "layout")


def distinct(names: Iterable[str], numbered: str = "{} ({})") -> list[str]:
    """The names, with a number on each that came before, in capitals or not."""
    found: dict[str, str] = {}
    for name in names:
        own, number = name, 1
        while own.casefold() in found:
            own = numbered.format(name, number := number + 1)
        found[own.casefold()] = own
    return list(found.values())


def homes(names: Sequence[str]) -> list[str]:
    """Each victim's folder, as a path from the assessment's."""
    plain = (safe_name(name).encode()[:60].decode(errors="ignore") for name in names)
    return [f"victims/{name}" for name in distinct((n.replace(" ", "-") for n in plain), "{}-{}")]


def claim(folder: Path, settings: Settings, access: str, names: Sequence[str]) -> None:
    """Record an assessment. A later one may add victims, but change nothing else."""
    shared = {name: getattr(settings, name) for name in SHARED} | {"access": access}
    shared = json.loads(json.dumps(shared))
    with RunFolder(folder).lock():
        if not (folder / ASSESSMENT_PLAN).exists():
            refuse_if_used(folder)
            head = {"format_version": FORMAT_VERSION, "protocol": protocol.record()}
            write_json(folder / ASSESSMENT_PLAN, head | {"settings": shared})
            return
        plan = read(folder / ASSESSMENT_PLAN)
        changes = changed_settings(plan["settings"], shared)
        if plan["protocol"] != protocol.record():
            changes.append("its protocol differs")
        if (folder / ASSESSMENT).exists():
            before = (victim["name"] for victim in read(folder / ASSESSMENT)["victims"])
            changes += [f"it has the victim {name} too" for name in before if name not in names]
        if changes:
            raise ValueError(
                f"--out: {folder} holds another assessment ({'; '.join(changes)}): choose a new "
                "folder"
            )


def refuse_if_used(folder: Path) -> None:
    RunFolder(folder).refuse_if_used()
    for name in REPORT_FILES:
        if (folder / name).exists():
            raise ValueError(f"{folder / name} would be overwritten: choose a new folder")


def read(file: Path) -> dict[str, Any]:
    record = read_json(file)
    if not (isinstance(record, dict) and isinstance(record.get("format_version"), int)):
        raise ValueError(f"{file} was not written by basar")
    if record["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{file} has format {record['format_version']}, which needs a newer basar")
    needed = {"protocol", "settings"} | ({"victims"} if file.name == ASSESSMENT else set())
    if missing := sorted(needed - set(record)):
        raise ValueError(f"{file} lacks {missing[0]!r}, so it was not written by basar")
    return record
