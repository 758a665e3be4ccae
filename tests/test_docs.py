"""The manual's commands and snippets are run, on a small project."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import builddoctor
from builddoctor.engine.config import KEYS
from builddoctor.model.unchecked import Omitted
from fixtures.projects import with_library
from fixtures.reading import on_linux
from fixtures.wheels import make_tree, make_wheel

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need the network, a GPU or files that only a real project has.
CANNOT_RUN = re.compile(r"--device cuda|--gpu-arch|--header |torch")


def blocks(page, *languages):
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", page.read_text("utf-8"))
    return [text for language, text in found if language in languages]


def commands(page):
    lines = (line for block in blocks(page, "console", "sh") for line in block.splitlines())
    return [
        line for line in lines if line.startswith("builddoctor ") and not CANNOT_RUN.search(line)
    ]


@pytest.fixture
def project(cc, tmp_path):
    files = with_library(cc)
    files["pkg/libcore.so"] = files.pop("pkg/lib/libcore.so")
    del files[next(name for name in files if "ext." in name)]
    make_wheel(tmp_path / "old", files, python="py3-none", version="0.9")
    make_wheel(tmp_path / "dist", files, python="py3-none")
    return make_tree(tmp_path, {"csrc/a.h": "#pragma once\n"})


@on_linux
@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_commands_pass(page, cli, project):
    for line in commands(page):
        done = cli(*shlex.split(line, comments=True)[1:], cwd=project)
        assert done.returncode == 0, (line, done.stdout, done.stderr)


@pytest.mark.parametrize("name", ["reports.md", "architecture.md"])
def test_python_snippets_run(name, project):
    (code,) = blocks(ROOT / "docs" / name, "python")
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{code}"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_configuration_page_is_valid_and_complete(tmp_path):
    page = ROOT / "docs" / "configuration.md"
    (tmp_path / "pyproject.toml").write_text(blocks(page, "toml")[0])
    assert builddoctor.load_options(tmp_path / "pyproject.toml").target_devices == ("cpu", "cuda")
    assert [key for key in KEYS if f"`{key}`" not in page.read_text("utf-8")] == []
    assert tomllib.loads(blocks(ROOT / "docs" / "ci.md", "toml")[0])["tool"]["cibuildwheel"]


def test_every_kind_of_omission_is_described():
    page = (ROOT / "docs" / "reports.md").read_text("utf-8")
    assert [kind for kind in Omitted if f"`{kind}`" not in page] == []


def test_the_rules_page_is_current(cli):
    page = (ROOT / "docs" / "rules.md").read_text("utf-8")
    assert cli("rules", "--format", "markdown").stdout == page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_github_recipe_and_its_action(tmp_path):
    actionlint = shutil.which("actionlint") or pytest.skip("needs actionlint")
    recipe = blocks(ROOT / "docs" / "ci.md", "yaml")[1].replace("OWNER/builddoctor@main", "./")
    make_tree(tmp_path, {".github/workflows/release.yml": recipe, ".git/HEAD": ""})
    shutil.copy(ROOT / "action.yml", tmp_path)
    command = [actionlint, "-ignore", "your-gpu-runner"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("", 0)


@on_linux
def test_the_actions_script(project):
    script = (ROOT / "action.yml").read_text().partition("run: |")[2]
    variables = {
        "UV_TOOL_BIN_DIR": str(Path(sys.executable).parent),
        "WHEELS": "dist/*.whl",
        "ARGS": "--no-smoke --external 'lib with space*'",
        "REPORT": "reports/a.json",
        "GITHUB_STEP_SUMMARY": "summary",
    }
    command = ["bash", "-ec", f"uv() {{ :; }}; {script}"]
    subprocess.run(command, cwd=project, env=os.environ | variables, check=True)
    assert (project / "summary").read_text().startswith("## builddoctor: PASSED")
    assert builddoctor.read_report(project / "reports/a.json").artifacts


@pytest.mark.parametrize(
    ("typed", "offer"),
    [
        ("check di", "file,di"),
        ("check --select rpath-d", "plain,rpath-dead"),
        ("ex", "plain,explain"),
    ],
)
def test_shell_completion(typed, offer):
    words = {"COMP_WORDS": f"builddoctor {typed}", "COMP_CWORD": str(len(typed.split()))}
    variables = os.environ | words | {"_BUILDDOCTOR_COMPLETE": "bash_complete"}
    command = [sys.executable, "-m", "builddoctor"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert offer in done.stdout.split()
