"""The whole path, in a browser, with scripted answers."""

import base64
import csv
import json
import re
import shutil

import numpy as np
import pytest

from basar_experiments import cli
from conftest import drawing


@pytest.fixture(scope="module")
def study(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    flags = *files.flags(), files.flags("biased")[1], "--limit=8"
    for name in ("project", "noproject"):
        assert cli.main(["sweep", *flags, f"--{name}", f"--out={folder}/runs/{name}"]) == 0
    assert (
        cli.main(
            [
                "study",
                "build",
                f"{folder}/runs",
                f"--out={folder}/study",
                "--trials=4",
                "--seconds=0.05",
            ]
        )
        == 0
    )
    return folder / "study"


def keys(study):
    return {
        key["kind"]: key["trials"]
        for key in json.loads((study / "key.json").read_text())["studies"].values()
    }


def test_pages_are_balanced_seeded_and_give_nothing_away(basar, study, tmp_path):
    for kind, trials in keys(study).items():
        page = (study / f"pages/{kind}.html").read_text()
        real = [trial for trial in trials if not trial["control"]]
        assert (len(real), len(trials), len({trial["clip"] for trial in trials})) == (4, 5, 5)
        assert sorted(trial["victim"] for trial in real) == ["biased"] * 2 + ["linear"] * 2
        if kind != "indistinguishability":
            assert sum(trial["meanings"][0] in ("projected", "true class") for trial in real) == 2
        data = re.search(r'application/json">(.*?)</script>', page)[1]
        assert not re.search(r'"(control|meanings|victim|clip)"|biased|linear|_0\d', data)
        for trial, key in zip(json.loads(data)["trials"], trials, strict=True):
            first, *rest = (
                np.frombuffer(base64.b64decode(m), "<i2").astype(int)
                for m in trial["scene"]["motions"]
            )
            for second in rest:  # a control's pair looks the same, but is not the same text
                assert np.abs(first - second).max() > 0
                assert (np.abs(first - second).max() <= 5) == key["control"]

    def built(seed):
        said = basar(
            "study",
            "build",
            study.parent / "runs",
            f"--out={tmp_path}/{seed}",
            "--trials=4",
            "--seconds=0.05",
            f"--seed={seed}",
        )
        assert "warning" not in said
        return (tmp_path / f"{seed}/pages/naturalness.html").read_text()

    assert built(0) == (study / "pages/naturalness.html").read_text() != built(1)
    assert "not 45" in basar("study", "build", study.parent / "runs", f"--out={tmp_path}/default")
    for trials in keys(tmp_path / "default").values():  # too few clips, and still none twice
        assert len(trials) == len({trial["clip"] for trial in trials}) > 5
        assert any(trial["control"] for trial in trials)
    assert '"seconds": 6.0' in (tmp_path / "default/pages/deceitfulness.html").read_text()
    basar("study", "build", study.parent / "runs", f"--out={study}", error="not empty")


def test_scripted_answers_come_back_as_the_right_rates(basar, study, browser, tmp_path):
    def meaning(kind, trial, participant):
        if kind == "deceitfulness":
            return "true class" if trial["victim"] == "linear" else "other class"
        if kind == "naturalness":
            return "cannot tell" if trial["control"] or participant else "projected"
        return "same" if trial["control"] or trial["on_manifold"] else "different"

    for participant in range(2):
        for kind, trials in keys(study).items():
            page = browser.new_page(offline=True)
            page.clock.install()
            page.goto((study / f"pages/{kind}.html").as_uri())
            assert page.evaluate("() => { begin.click(); return options.firstChild.disabled }")
            for trial in trials:
                page.clock.run_for(1000)
                page.locator("#options button").nth(
                    trial["meanings"].index(meaning(kind, trial, participant))
                ).click()
            with page.expect_download() as download:
                page.click("#save")
            download.value.save_as(tmp_path / f"{kind}{participant}.json")

    whole = json.loads((tmp_path / "naturalness0.json").read_text())
    shutil.copy(tmp_path / "naturalness0.json", tmp_path / "sent again.json")
    (tmp_path / "cut.json").write_text(json.dumps(whole | {"participant": "x", "choices": [0]}))
    (tmp_path / "other.json").write_text(json.dumps(whole | {"study": "another"}))
    with drawing():
        said = basar("study", "score", study, f"--answers={tmp_path}")
    for named in (
        "sent again.json: a duplicate of naturalness0.json",
        "cut.json: partial",
        "other.json: foreign",
    ):
        assert named in said
    with (study / "scores.csv").open(newline="") as file:
        rates = {
            (r["study"][:3], r["group"], r["answer"]): [
                float(r[k]) for k in ("rate", "low", "high")
            ]
            for r in csv.DictReader(file)
        }
    assert rates["dec", "victim linear", "true class"][0] == 1
    assert rates["dec", "victim biased", "true class"][0] == 0
    assert rates["nat", "all", "projected"] == [0.5, 0, 1]
    assert rates["nat", "controls", "cannot tell"][0] == 1
    assert (
        rates["ind", "on the manifold", "same"][0],
        rates["ind", "off the manifold", "same"][0],
    ) == (1, 0)
    page.goto((study / "scores.html").as_uri())
    assert page.locator("img").evaluate("image => image.naturalWidth") > 0
