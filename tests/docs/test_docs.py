"""The manual, the README and the examples work as they are written.

The `sh` and `python` blocks of a page run in order, in one folder that has a copy of examples/. A
command must exit 0, unless it ends in a comment such as `# exits 3`. A `text` block is output.
"""

import contextlib
import json
import os
import platform
import re
import runpy
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path
from typing import NamedTuple

import click
import psutil
import pytest
from markdown_it import MarkdownIt

import ukbench
from support import CHECKOUT, OTHER_IREE, TOOLS, command, wait_for
from support.npu import StandInMachine

DOCS, EXAMPLES = CHECKOUT / "docs", CHECKOUT / "examples"
PAGES = [
    *(CHECKOUT / name for name in ("README.md", "CHANGELOG.md")),
    *sorted([*DOCS.rglob("*.md"), *EXAMPLES.rglob("*.md")]),
]
TUTORIAL = DOCS / "tutorial.md"
CI_SCRIPT = "build_tools/ci/run.py"
MARKDOWN = MarkdownIt("commonmark").enable("table")

LARGEST_SIZE = 256
SMALL_CASE = f"matmul M={LARGEST_SIZE} N={LARGEST_SIZE} K={LARGEST_SIZE}"
QUICK = ["--loads=2", "--loops=2", "--check-runs=2"]
# These take too long. `make test` at most parses them, and `make test-full` runs them.
SLOW = re.compile(
    r"^ukbench (doctor|roofline|bisect|shrink|tune (?!--list))|^dask |--scheduler|--shapes"
    r"|iree-install|export npu4|form=fused,decomposed|case=Case0 |--base-ref HEAD --matrix"
    r"|case=CaseVarSeq4|pipeline=4-level"
)
GATE = "ukbench run --base-ref HEAD -k linear --matrix examples/tracked.toml --out gate-results"


class Block(NamedTuple):
    language: str
    text: str


class Line(NamedTuple):
    text: str
    status: int


def name_of(page):
    return str(page.relative_to(CHECKOUT))


def blocks_of(page):
    tokens = MARKDOWN.parse(page.read_text())
    return [Block(token.info, token.content) for token in tokens if token.type == "fence"]


def lines_of(block):
    for line in block.text.replace("\\\n", "").splitlines() if block.language == "sh" else ():
        text, comment = re.fullmatch(r"(.*?)((?:^|\s)#.*)?", line).groups("")
        status = re.search(r"exits (\d+)", comment)
        if text.strip():
            yield Line(text.strip(), int(status[1]) if status else 0)


def commands_of(page):
    return [line.text for block in blocks_of(page) for line in lines_of(block)]


# The code in extending.md changes the package, so it has a test of its own.
RUNNABLE = [
    page
    for page in PAGES
    if page.name != "extending.md" and {"sh", "python"} & {x.language for x in blocks_of(page)}
]


def small_matrix():
    """The real matrix's suites, each with one small case."""
    suites = tomllib.loads((CHECKOUT / CI_SCRIPT).with_name("tracked.toml").read_text())["suites"]
    plain = f'variants = ["off"]\ncases = ["{SMALL_CASE}"]'
    aie = f'targets = ["npu4"]\nvariants = ["builtin"]\ncases = ["{SMALL_CASE} dtype=i8"]'
    return "\n".join(f"[suites.{name}]\n{aie if name == 'aie' else plain}" for name in suites)


def shrunk(word):
    name, _, values = word.rpartition("=")
    if name[-2:].lstrip("=") in ("M", "N", "K", "S", "Sq", "Sk"):
        sizes = dict.fromkeys(min(int(size), LARGEST_SIZE) for size in values.split(","))
        return f"{name}={','.join(map(str, sizes))}"
    return "case=Bgemm64" if word == "case=Case0" else word


def expanded(text):
    """The words of a command, as a shell would give them."""
    words = shlex.split(text)
    return [
        str(x) for word in words for x in (sorted(Path().glob(word)) if "*" in word else [word])
    ]


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


@contextlib.contextmanager
def only_parsing(monkeypatch):
    """Commands parse their arguments and do nothing. Yields the contexts that they were given."""
    contexts = []
    with monkeypatch.context() as patch:
        patch.setattr(click.Command, "invoke", lambda _, context: contexts.append(context))
        yield contexts


class Reader:
    """Types the commands of a page, at small sizes and counts."""

    def __init__(self, root, capsys, monkeypatch):
        self.capsys, self.monkeypatch = capsys, monkeypatch
        self.runs_slow_commands = False
        self.servers = []
        self.matrix = root / "small.toml"
        self.matrix.write_text(small_matrix())
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            self.port = unused.getsockname()[1]

    def type(self, line):
        """Returns what the command printed."""
        # The private addresses of a cluster become this machine's loopback address.
        text = re.sub(r"\b10\.0\.0\.\d+", "127.0.0.1", line.text)
        text = text.replace("8786", str(self.port)).replace(":8787", ":0")
        program, *words = shlex.split(text)
        is_parsed = SLOW.search(text) and not self.runs_slow_commands
        if ".py:" in text and words[0] == "run" and not self.runs_slow_commands:
            # One variant shows that the model is sound, and PyTorch is imported only once.
            text = f"{text.replace(' --baselines', '')} --ukernels=custom --no-dispatches"
        if program == "ukbench" or CI_SCRIPT in words:
            with only_parsing(self.monkeypatch) if is_parsed else contextlib.nullcontext():
                status, out, err = self._ukbench(expanded(text), line.status)
        elif checker := self._stand_in(program, words):
            checker(words)
            return ""
        elif is_parsed:
            return ""
        else:
            status, out, err = self._shell(text)
        assert status == line.status, f"{line.text}\n{out}\n{err}"
        return out

    def _ukbench(self, words, status):
        if words[1] == CI_SCRIPT:
            is_upstream = any(word.startswith("--target_device") for word in words)
            counts = [] if is_upstream else QUICK
            return self._ci_script([*words[2:], *counts, f"--matrix={self.matrix}"])
        name, *words = words[1:]
        if name in ("run", "tune", "bundle"):
            words = [*map(shrunk, words)]
            words += [f"--matrix={self.matrix}"] * ("--suite" in words)
        more = {
            "run": QUICK,
            "tune": ["--budget=0.01"],
            # Where the gate is to pass, no noise may fail it.
            "compare": [] if status else ["--threshold=1000", "--budget=0.01"],
        }
        return command([name, *words, *more.get(name, [])], self.capsys)

    def _ci_script(self, words):
        handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
        self.monkeypatch.setattr(sys, "argv", [CI_SCRIPT, *words])
        with pytest.raises(SystemExit) as stopped:
            runpy.run_path(str(CHECKOUT / CI_SCRIPT), run_name="__main__")
        for number, handler in handlers.items():
            signal.signal(number, handler)
        return stopped.value.code, *self.capsys.readouterr()

    def _shell(self, text):
        environment = {**os.environ, "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"}
        for role in ("AUTHOR", "COMMITTER"):
            environment |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.com"}
        finished = subprocess.run(
            text, shell=True, env=environment, capture_output=True, text=True, check=False
        )
        return finished.returncode, finished.stdout, finished.stderr

    def _stand_in(self, program, words):
        """For a command that a test must not simply run: it installs, serves, or takes minutes."""
        if program == "." or program.startswith(".venv/") or "benchmarks/" in "".join(words[:1]):
            return _require_files
        return {
            "make": _require_make_targets,
            "pip": _require_extras,
            "unzip": lambda words: zipfile.ZipFile(words[0]).extract(words[1]),
            "cd": lambda words: self.monkeypatch.chdir(words[0]),
            "dask": self._serve,
        }.get(program)

    def _serve(self, words):
        # Before it starts, so that a wrong page opens no port to the network even in a test.
        for option in ("--host", "--dashboard-address"):
            assert words[words.index(option) + 1].startswith("127.0.0.1")
        if not self.runs_slow_commands:
            return
        log = Path(f"{words[0]}.log")
        with log.open("w") as file:
            server = subprocess.Popen([TOOLS / "dask", *words], stderr=file, start_new_session=True)
        self.servers.append(server)
        ready = {"scheduler": "Scheduler at:", "worker": "Registered to:"}[words[0]]
        wait_for(lambda: ready in log.read_text() or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        processes = [parent := psutil.Process(server.pid), *parent.children(recursive=True)]
        sockets = [each for process in processes for each in process.net_connections()]
        assert {x.laddr.ip for x in sockets if x.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

    def close(self):
        for server in self.servers:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def _require_files(words):
    paths = [word.partition("::")[0] for word in words if "/" in word]
    assert [path for path in paths if not (CHECKOUT / path).exists()] == []


def _require_make_targets(words):
    targets = re.findall(r"^([\w-]+):", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)
    assert {word for word in words if "=" not in word} <= {*targets}


def _require_extras(words):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = {x for names in re.findall(r"\[(.*?)\]", " ".join(words)) for x in names.split(",")}
    assert extras <= project["optional-dependencies"].keys()
    assert "-r" not in words or Path(words[words.index("-r") + 1]).is_file()


@pytest.fixture
def reader(tmp_path, capsys, monkeypatch):
    """In a git repository that has the examples, and the files that the pages take for granted."""
    shutil.copytree(EXAMPLES, tmp_path / "project/examples")
    monkeypatch.chdir(tmp_path / "project")
    git("init")
    git("add", "examples")
    git("commit", "--no-gpg-sign", "--message=Add the examples")
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    Path("iree-build").symlink_to(OTHER_IREE)
    test = {"name": "matmul_512_512_512_bf16_f32_O3_npu4", "time_mean": 9, "time_mean_unit": "ms"}
    Path("results_history.json").write_text(json.dumps([{"tests": [test]}]))
    with contextlib.closing(Reader(tmp_path, capsys, monkeypatch)) as reader:
        yield reader


def page_parameters():
    for page in (page for page in RUNNABLE if page != TUTORIAL):
        yield pytest.param(page, False, id=name_of(page))
        if any(map(SLOW.search, commands_of(page))):
            yield pytest.param(page, True, id=f"{name_of(page)}-slow", marks=pytest.mark.full)


@pytest.mark.parametrize(("page", "runs_slow_commands"), [*page_parameters()])
def test_the_commands_of_a_page_run_in_order(page, runs_slow_commands, reader, monkeypatch):
    reader.runs_slow_commands = runs_slow_commands
    if page.name == "aie.md":
        Path("iree-install").symlink_to(StandInMachine(monkeypatch, "RyzenAI-npu4").build)
        Path("llvm-aie").symlink_to("peano")
    if page.name == "switch-from-iree-amd-aie.md":
        Path("build_tools").symlink_to(CHECKOUT / "build_tools")
    names = {}
    for block in blocks_of(page):
        if block.language == "python":
            exec(compile(block.text, name_of(page), "exec"), names)
        for line in lines_of(block):
            reader.type(line)


def fixed_parts(output):
    """What is the same on any machine: the headings of the columns, and the unindented lines."""
    lines = [x for x in output.splitlines() if x[:1].strip() or x.startswith("  variant")]
    return [re.split(r"\s{2,}", re.sub(r"\d+( threads?)?", "N", line.strip())) for line in lines]


@pytest.mark.roofline
@pytest.mark.skipif(platform.machine() != "x86_64", reason="its slowdown is tenfold only on x86-64")
def test_the_tutorial_prints_what_it_shows(reader):
    printed, compared = "", 0
    sources = iter(re.findall(r"Save this as `(.*?)`", TUTORIAL.read_text()))
    for block in blocks_of(TUTORIAL):
        if block.language == "c":
            Path(next(sources)).write_text(block.text)
        if block.language == "text":
            assert fixed_parts(printed) == fixed_parts(block.text)
            compared += 1
        printed = "".join(map(reader.type, lines_of(block)))
    assert compared >= 4
    table = next(block.text for block in blocks_of(TUTORIAL) if block.language == "text")
    columns = re.split(r"\s{2,}", table.splitlines()[0].strip())
    assert [name for name in columns if f"| `{name}` |" not in TUTORIAL.read_text()] == []


def test_the_example_matrix_fails_a_change_that_loses_a_ukernel(reader):
    source = Path("examples/linear.mlir")
    # An elementwise op in place of the matmul leaves `custom` nothing to replace.
    matmul = re.search(r"linalg\.matmul.*?-> tensor<\?x128xf32>", source.read_text(), re.DOTALL)[0]
    source.write_text(source.read_text().replace(matmul, "arith.negf %bias : tensor<?x128xf32>"))
    printed = reader.type(Line(GATE, 1))
    assert "lost its ukernel" in printed
    assert "it has no ukernels_used, which a rule requires" in printed
    assert Path("gate-results/report.html").is_file()
    assert not list(Path(".git").glob("worktrees/*"))


def test_every_example_is_run_and_is_listed():
    run = [x for page in RUNNABLE for x in commands_of(page) if not SLOW.search(x)]
    words = {word for text in [*run, GATE] for word in re.split(r"[\s:=]", text)}
    files = [x for x in EXAMPLES.rglob("*") if x.is_file() and x.suffix not in (".md", ".pyc")]
    assert files
    # actionlint checks the workflows.
    assert [name_of(x) for x in files if name_of(x) not in words and x.suffix != ".yml"] == []
    listed = {(EXAMPLES / link).resolve() for link in links_of(EXAMPLES / "README.md")}
    assert [name_of(file) for file in files if file.resolve() not in listed] == []


@pytest.mark.parametrize("page", [x for x in PAGES if x.name != "extending.md"], ids=name_of)
def test_no_command_hides_in_a_block_that_does_not_run(page):
    others = [x for x in blocks_of(page) if x.language not in ("sh", "python")]
    assert {x.language for x in others} <= {"text", "toml", "yaml", "c"}
    hidden = re.compile(r"^(?:\$ )?(?:ukbench|python|dask|make|pip|import) .*", re.MULTILINE)
    assert [line for block in others for line in hidden.findall(block.text)] == []


def test_the_matrix_and_its_rules():
    pages = (DOCS / "matrix.md", DOCS / "gate.md")
    texts = [block.text for page in pages for block in blocks_of(page) if block.language == "toml"]
    Path("tracked.toml").write_text("".join(texts))
    assert len(ukbench.list_jobs(suite="nightly")) == 6 * 2 * 2 + 3


def commands_under(group, path):
    for name, each in group.commands.items():
        if isinstance(each, click.Group):
            yield from commands_under(each, f"{path} {name}")
        else:
            yield f"{path} {name}", each


def test_every_command_and_option_is_in_the_reference(capsys, monkeypatch):
    with only_parsing(monkeypatch) as contexts:
        command("list", capsys)
    commands = dict(commands_under(contexts[0].find_root().command, "ukbench"))
    usage = (DOCS / "usage.md").read_text()
    assert [name for name in commands if not re.search(rf"`{name}[` ]", usage)] == []
    reference = "".join(page.read_text() for page in DOCS.glob("*.md") if page != TUTORIAL)
    documented = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", reference))
    options = {
        (name, flag)
        for name, each in commands.items()
        for option in each.params
        if isinstance(option, click.Option) and not option.hidden
        for flag in (*option.opts, *option.secondary_opts)
    }
    assert ("ukbench run", "--no-roofline") in options
    assert sorted(option for option in options if option[1] not in documented) == []


def test_every_public_name_and_stored_field_is_documented():
    api, results = ((DOCS / f"{name}.md").read_text() for name in ("api", "results"))
    assert [name for name in ukbench.__all__ if not re.search(rf"`{name}\b", api)] == []
    assert all(getattr(ukbench, name) for name in ukbench.__all__)
    fields = ukbench.Row.__struct_fields__ + ukbench.Results.__struct_fields__
    assert [name for name in fields if f"`{name}`" not in results] == []


def links_of(page):
    inline = [x for token in MARKDOWN.parse(page.read_text()) for x in token.children or ()]
    targets = [x.attrGet("href") or x.attrGet("src") for x in inline]
    return [target for target in targets if target and "://" not in target]


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens = MARKDOWN.parse(page.read_text())
    titles = [tokens[i + 1].content for i, x in enumerate(tokens) if x.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    for link in links_of(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_a_file_and_a_heading(page):
    assert [*broken_links(page)] == []


def test_a_broken_link_is_noticed():
    Path("other.md").write_text("# The `a.b` file, format 1\n```sh\n# comment\n```")
    good = ["#top", "other.md#the-ab-file-format-1", "https://example.com/#x"]
    bad = ["#gone", "other.md#comment", "gone.md", "gone.png"]
    Path("page.md").write_text("# Top\n" + " ".join(f"[x]({link})" for link in good + bad))
    assert [*broken_links(Path("page.md"))] == bad


def test_the_index_lists_every_page():
    listed = {DOCS / link.partition("#")[0] for link in links_of(DOCS / "README.md")}
    assert {*DOCS.rglob("*.md")} - listed == {DOCS / "README.md"}
