import os
import shlex
from pathlib import Path

from shiftbook.sandbox import CLUSTER_ARN
from support.holds import end, start


def test_the_command_that_a_broken_settings_file_suggests_shifts_the_cluster(registered):
    Path(os.environ["SHIFTBOOK_CONFIG"]).write_text(
        'cluster = "sandbox"\nregion = "us-west-2"\nnever_shift = ["web",\n'
    )
    refused = start(registered)
    assert refused.code == 2, refused.err
    assert registered.calls() == []
    assert "from line 3" in refused.err

    _, *arguments = shlex.split(refused.err.splitlines()[-1])
    started = registered.run(*arguments)
    assert CLUSTER_ARN in [shift["resourceIdentifier"] for shift in registered.shifts()], started.text
    registered.configure()
    assert end(registered, "--force").code == 0
    assert registered.shifts() == []
