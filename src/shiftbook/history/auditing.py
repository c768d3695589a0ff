"""Audits a live cluster for `history --audit`."""

import boto3

from shiftbook import clock
from shiftbook.audit.pipeline import audit
from shiftbook.history.risks import Risks, risks_in_audit
from shiftbook.load.reading import with_load
from shiftbook.runtime.reading import read_snapshot, with_surroundings
from shiftbook.runtime.run import Run
from shiftbook.settings import Settings


def audited_risks(settings: Settings, session: boto3.Session | None) -> dict[str, Risks]:
    run = Run("audit", settings, session=session)
    snapshot = with_load(run, with_surroundings(run, read_snapshot(run), node_groups=True), ())
    return risks_in_audit(audit(snapshot, settings, with_certainty=False), clock.now())
