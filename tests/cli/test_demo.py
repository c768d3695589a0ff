import re

import pytest

from support.commands import Forked


@pytest.mark.slow
@pytest.mark.smoke("demo")
def test_the_demo_passes_its_drill_and_undoes_its_onboarding(tmp_path, prefect):
    ran = Forked(tmp_path, False, "demo", "--yes", "--format", "json").finish(360)
    assert ran.code == 0, ran.text
    assert ran.json["drill"]["no_pod_outside"] == ["shop/ledger"]
    assert ran.steps["Undo the onboarding"]["status"] == "undone"
    for stage in (r"Before the shift\W+6\W+80%", r"In the shift\W+4\W+120%", r"the hold's extra pods\W+6\W+80%"):
        assert re.search(stage, ran.err), ran.err
    assert "The sandbox is gone" in ran.err
