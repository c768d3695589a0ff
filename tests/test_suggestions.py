import ast
import re
from pathlib import Path

from shiftbook.cli import build_app
from shiftbook.suggestions import for_cluster
from support.bench import ROOT
from support.clusters import deployment, dump, nodes, spread
from support.commands import run_here

FOR_NO_CLUSTER = ("approve", "deployments", "sandbox", "serve", "ui", "audit --from", "incident {")


def messages():
    for path in (path for folder in ("src", "flows", "tasks", "deployments") for path in (ROOT / folder).rglob("*.py")):
        tree = ast.parse(path.read_text())
        docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and id(node) not in docstrings)
        yield from (node.value for node in texts if isinstance(node.value, str) and path.name != "suggestions.py")


def test_every_command_that_a_message_suggests_gets_the_cluster():
    commands = "|".join(name for name in build_app() if name[0] != "-")
    found = [
        command
        for text in messages()
        for command in re.findall(rf"(?:^|`|: )(shiftbook (?:{commands})\b[^`]*)", for_cluster(text, "eu"))
    ]
    arc_comments = ("shiftbook drill ", "shiftbook incident ")
    left = [
        c
        for c in found
        if "--cluster" not in c and c not in arc_comments and not c[10:].startswith((*FOR_NO_CLUSTER, "incident (?P"))
    ]
    assert (len(found) > 50, left) == (True, ["shiftbook permissions "])  # doctor adds its roles, as below
    assert (
        for_cluster("`shiftbook permissions drill audit`", "eu") == "`shiftbook permissions drill audit --cluster eu`"
    )


def test_it_is_added_once_and_never_to_a_shifts_comment():
    text = 'Run `shiftbook incident start --zone a`. It has a shift ("shiftbook drill 1f0e").'
    assert for_cluster(for_cluster(text, "eu"), "eu") == text.replace("start", "start --cluster eu")
    assert for_cluster(text, "") == text


def test_in_each_format_of_an_audit(capfd):
    cluster = dump(nodes(), deployment("web", "a a", **spread(whenUnsatisfiable="ScheduleAnyway")))
    assert "--cluster" not in run_here(capfd, "audit", "--from", cluster).out
    Path("shiftbook.toml").write_text("[clusters.eu]\n[clusters.us]\n")
    for format in ("text", "json", "sarif", "junit", "markdown", "html"):
        ran = run_here(capfd, "audit", "--from", cluster, "--cluster", "eu", "--format", format)
        assert "shiftbook rebalance --cluster eu" in ran.out
