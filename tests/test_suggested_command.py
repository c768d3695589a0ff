import ast
import re
from pathlib import Path

from shiftbook.cli import build_app
from shiftbook.suggested_command import suggest, suggesting_for
from support.bench import ROOT
from support.clusters import deployment, dump, nodes, spread
from support.commands import run_here

FOR_NO_CLUSTER = ("approve", "deployments", "sandbox", "serve", "ui", "audit --from")
# These files name a command that is not for one cluster of a fleet, or use its name as a label or in ARC's comments.
MAY_SPELL_A_COMMAND = {
    "audit/baseline.py",
    "audit/ci_formats.py",
    "changes/comments.py",
    "cli/sandbox.py",
    "clients/connection.py",
    "changes/experiments.py",
    "doctor/machine.py",
    "drill/record_report.py",
    "onboard/settings_file.py",
}


def texts_in(path):
    tree = ast.parse(path.read_text())
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and id(node) not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


def test_no_message_spells_a_command_that_would_need_the_cluster():
    commands = "|".join(name for name in build_app() if name[0] != "-")
    paths = [path for folder in ("src", "flows", "tasks", "deployments") for path in (ROOT / folder).rglob("*.py")]
    spelling = {
        f"{path.parent.name}/{path.name}"
        for path in paths
        for text in texts_in(path)
        for command in re.findall(rf"\bshiftbook ((?:{commands})\b.*)", text)
        if not command.startswith(FOR_NO_CLUSTER)
    }
    assert spelling == MAY_SPELL_A_COMMAND


def test_a_command_names_its_cluster_only_in_a_fleet_and_quotes_its_arguments():
    with suggesting_for("eu"):
        in_a_fleet = suggest("incident start", "--reason", "it's $down")
    assert in_a_fleet == """shiftbook incident start --cluster eu --reason 'it'"'"'s $down'"""
    assert suggest("incident start", "--zone", "a") == "shiftbook incident start --zone a"


def test_a_users_own_words_are_not_rewritten(capfd):
    reason = "We run `shiftbook rebalance` by hand."
    accepted = f'[[audit.accept]]\nrule = "single-zone"\nname = "*web"\nreason = "{reason}"\n'
    Path("shiftbook.toml").write_text(f"{accepted}[clusters.eu]\n[clusters.us]\n")
    cluster = dump(nodes(), deployment("web", "a a"))
    assert reason in run_here(capfd, "audit", "--from", cluster, "--cluster", "eu", "--format", "json").out


def test_in_each_format_of_an_audit(capfd):
    cluster = dump(nodes(), deployment("web", "a a", **spread(whenUnsatisfiable="ScheduleAnyway")))
    assert "--cluster" not in run_here(capfd, "audit", "--from", cluster).out
    Path("shiftbook.toml").write_text("[clusters.eu]\n[clusters.us]\n")
    for format in ("text", "json", "sarif", "junit", "markdown", "html"):
        ran = run_here(capfd, "audit", "--from", cluster, "--cluster", "eu", "--format", format)
        assert "shiftbook rebalance --cluster eu" in ran.out
