"""The commands and code that the docs show, taken from the Markdown.

| What a page shows                          | Is                                                                    |
|--------------------------------------------|-----------------------------------------------------------------------|
| a `stlwatch` line in a block               | parsed and run, in the page's order, unless ONLY_PARSED says why not  |
| the output under it                        | compared by its words; figures and ids may differ between processors  |
| a Python block                             | run                                                                   |
| a `stlwatch ...` in a sentence or a table  | checked for its command and options, since it may leave arguments out |
| a TOML or JSON block                       | parsed                                                                |
"""

import json
import os
import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import typer
from markdown_it import MarkdownIt

from helpers.support import ROOT
from stlwatch.cli.main import app, main
from stlwatch.monitor.storage.baseline_files import default_baseline_path

PAGES = sorted(str(page.relative_to(ROOT)) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
ONLY_PARSED = {
    "needs a broker or a running service": r"--kafka|:8000|^query --type",
    "runs until it is stopped": r"--serve",
    "stands for the reader's own id or file": r" ID |windows\.npy|flights\.csv|trace\.jsonl",
    "learns the default baseline again, which is too slow here": r"^learn transmission ",
    "simulates a large fleet": r"--streams 3000",
}
TESTED_APART = ["docs/tutorials/gymnasium.md"]
PROGRAM = typer.main.get_command(app)


def tokens(page):
    return MarkdownIt("js-default").parse((ROOT / page).read_text())


def blocks(page, *languages):
    return [token for token in tokens(page) if token.type == "fence" and token.info in languages]


def commands(block):
    """The arguments of each `stlwatch` line, with the lines shown under it."""
    text = block.content.replace("\\\n", " ")
    for name, words in re.findall(r"^(\w+)=\((.*)\)$", text, re.MULTILINE):
        text = text.replace(f'"${{{name}[@]}}"', words)
    entries = re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if block.info == "console" else text.splitlines()
    for line, *shown in map(str.splitlines, filter(str.strip, entries)):
        if line.startswith("stlwatch "):
            yield [word for word in shlex.split(line, comments=True)[1:] if word != "&"], shown


def all_commands(page):
    return [arguments for block in blocks(page, "sh", "console") for arguments, _ in commands(block)]


def is_run(arguments):
    return not any(re.search(pattern, " ".join(arguments)) for pattern in ONLY_PARSED.values())


def command_named(name):
    command = PROGRAM.get_command(typer.Context(PROGRAM), name)
    assert command, f"there is no command {name}"
    return command


def words_of(text):
    return " ".join(re.sub(r"\b([ar]-)?([0-9a-f]{10}|[0-9a-f]{64})\b|[-+]?\d[\d.,]*(e[-+]\d+)?", "#", text).split())


def run(arguments, shown, capsys):
    with pytest.raises(SystemExit) as exit:
        main(arguments)
    printed = "".join(capsys.readouterr())
    shows_a_refusal = any(line.startswith(("stlwatch: ", "FAILED ")) for line in shown)
    assert bool(exit.value.code) == shows_a_refusal, f"{shlex.join(arguments)}\n{printed}"
    for passage in "\n".join(shown).split("..."):
        assert words_of(passage) in words_of(printed), f"{shlex.join(arguments)}\n{printed}"


class Reader:
    """Gets ready what a page takes its reader to have, in the working folder. A method is named after its page."""

    def __init__(self, request):
        self._use = request.getfixturevalue

    def _fetch(self, name, saved_as=None):
        shutil.copy(self._use("data")(name), saved_as or Path(name).name)

    def _cars(self):
        return default_baseline_path(self._use("cars").system)

    readme = concepts = drift = events = api = _cars

    def records(self):
        Path("nested.jsonl").write_text(blocks("docs/records.md", "jsonl")[0].content)

    def timing(self):
        Path("rough.csv").write_text(blocks("docs/timing.md", "csv")[0].content)

    def drive(self):
        self._fetch("traces/obd2_clock_step.csv")
        self._fetch("traces/obd2_acceleration.csv", "next_drive.csv")

    def inputs(self):
        self._fetch("traces/obd2_clock_step.csv")
        self._fetch("traces/daidalus_crossing.daa")
        self._cars()
        self._use("drones")

    def explanations(self):
        shutil.copy(self._cars(), "cars.stlw")

    def systems(self):
        shutil.copy("examples/pump/pump.onnx", ".")
        self._use("cli")("simulate", "examples/pump/simulated.toml", "--decisions", "--out", "log.csv")
        Path("modes.csv").write_text(Path("log.csv").read_text().replace("decision", "mode", 1))

    def attribution(self):
        self._use("data")("co2/co2_data.csv")
        shutil.copy("examples/attribution/models/co2_lstm.onnx", ".")
        (training, _), (test, _) = runpy.run_path("examples/attribution/series.py")["co2"]()
        for name, windows in (("training", training), ("test", test), ("week", test[50])):
            np.save(name, windows)

    def safeable(self):
        self._fetch("vertcas/VertCAS_pra01_v4_45HU_200.nnet")

    def tables(self):
        self._fetch("tables/auto93.csv")
        header, rows = Path("auto93.csv").read_text().split("\n", 1)
        Path("cars.csv").write_text(re.sub(r"[$<>!?]", "", header) + "\n" + rows)


def follow_own_model(block):
    """The tutorial shows the file that `init` wrote, and then has its reader add to it."""
    file = Path("pump.toml")
    if block.content.startswith("[[examples]]"):
        with_units = (
            file.read_text().replace('pressure = ""', 'pressure = "bar"').replace('flow = ""', 'flow = "L/min"')
        )
        file.write_text(f"{with_units}\n{block.content}")
    else:
        assert tomllib.loads(block.content) == tomllib.loads(file.read_text())


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if page not in TESTED_APART and (blocks(page, "python") or any(map(is_run, all_commands(page))))
    ],
)
def test_a_page_works_from_top_to_bottom(page, request, tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    if data := os.environ.get("STLWATCH_DATA"):
        monkeypatch.setenv("STLWATCH_DATA", os.path.abspath(data))
    monkeypatch.chdir(tmp_path)
    getattr(Reader(request), Path(page).stem.lower(), lambda: None)()
    capsys.readouterr()
    for block in blocks(page, "sh", "console", "python", "toml"):
        if block.info == "python":
            exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), {})
        elif block.info != "toml":
            for arguments, shown in commands(block):
                if is_run(arguments):
                    run(arguments, shown, capsys)
        elif page.endswith("own-model.md"):
            follow_own_model(block)


@pytest.mark.parametrize("page", [page for page in PAGES if all_commands(page)])
def test_every_command_line_parses(page):
    for name, *arguments in all_commands(page):
        command_named(name).make_context(name, arguments)


def test_commands_in_sentences_have_the_options_that_they_are_given():
    spans = [span for page in PAGES for token in tokens(page) for span in token.children or ()]
    names = "|".join(PROGRAM.list_commands(typer.Context(PROGRAM)))
    pattern = re.compile(rf"(?:stlwatch (?=[a-z])|(?=(?:{names}) ))(\w+)(.*)")
    found = [match for span in spans if span.type == "code_inline" and (match := pattern.match(span.content))]
    assert found
    for match in found:
        options = {"--help", *(name for parameter in command_named(match[1]).params for name in parameter.opts)}
        assert set(re.findall(r"--[a-z-]+", match[2])) <= options, match[0]


def test_the_page_of_commands_has_them_all():
    text = (ROOT / "docs/commands.md").read_text()
    assert not [name for name in PROGRAM.list_commands(typer.Context(PROGRAM)) if f"`{name}`" not in text]


@pytest.mark.parametrize(("language", "parse"), [("toml", tomllib.loads), ("json", json.loads)])
def test_blocks_of_data_parse(language, parse):
    parsed = [parse(block.content) for page in PAGES for block in blocks(page, language)]
    assert parsed
    assert all(parsed)
