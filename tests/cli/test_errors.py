import subprocess
import sys

import pytest

from support.commands import run_here

TARGET = ["--cluster", "prod", "--region", "us-west-2"]


@pytest.mark.parametrize("arguments", [["--help"], ["drill", "--help"], ["sandbox", "up", "--help"], ["--version"]])
def test_help_imports_nothing_heavy(arguments):
    script = f"import sys; from shiftbook.cli import run; assert run({arguments}) == 0; print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    modules = printed.splitlines()[-1].split()
    assert "shiftbook.cli.run_flow" in modules
    assert not {"prefect", "boto3", "botocore", "kubernetes"} & set(modules)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["drill", "--duration", "soon", *TARGET], 2, "'soon' is not a duration"),
        (["drill", "--duration", "5s", *TARGET], 2, "at least 1m"),
        (["onboard"], 2, "No cluster is named"),
        (["status", "--cluster", "a/b"], 2, "from the --cluster flag"),
        (["status", "--config", "gone.toml"], 2, "Cannot read"),
        (["status", "--format", "xml"], 2, "xml"),
        (["drll"], 2, "drill"),
        (["sandbox", "up", "--from", "gone"], 2, "Cannot read gone"),
        (["status", *TARGET], 3, "Cannot reach AWS"),
    ],
)
def test_expected_failures(capfd, monkeypatch, arguments, code, message):
    monkeypatch.setenv("SHIFTBOOK_TIMING__RETRY", "1ms")
    ran = run_here(capfd, *arguments)
    assert ran.code == code
    assert ran.out == ""
    assert message in ran.err


@pytest.mark.parametrize("content", [b"\xff\xd8 a picture", b"some text", b"a: " + b"[" * 9999], ids=range(3))
def test_a_damaged_kubeconfig(capfd, monkeypatch, tmp_path, content):
    (kubeconfig := tmp_path / "kubeconfig").write_bytes(content)
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    ran = run_here(capfd, "audit", "--context", "prod")
    assert ran.code == 2, ran.err
    assert "Cannot load the kubeconfig context 'prod'" in ran.err


def test_no_credentials(capfd, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert run_here(capfd, "status", *TARGET) == (3, "", "No AWS credentials. Log in, or set AWS_PROFILE.\n")


def test_json_is_utf8_whatever_the_locale():
    script = "from shiftbook.runtime.console import report; report({'a': '\\u2026'}, [], as_json=True)"
    ran = subprocess.run(
        [sys.executable, "-c", script], env={"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True
    )
    assert ran.stdout.decode().split() == ["{", '"a":', '"…"', "}"]
