import pytest

from support.commands import run_here


@pytest.mark.smoke("completion")
@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_the_script_knows_commands_and_flags(capfd, shell):
    ran = run_here(capfd, "completion", shell)
    assert ran.code == 0
    assert "upgrade-check" in ran.out
    assert "dry-run" in ran.out
