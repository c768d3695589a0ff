"""The audit trail in the Prefect UI. Never call this between a shift and its cancel: it can block."""

import logging

from prefect.artifacts import create_markdown_artifact

from shiftbook.report.document import Document
from shiftbook.report.markdown import to_markdown

log = logging.getLogger(__name__)


def publish(key: str, title: str, document: Document) -> None:
    try:
        create_markdown_artifact(to_markdown(document), key=key, description=title)
    except Exception as error:  # the journal is the record, and this only a view of it
        log.warning("Prefect did not store the artifact %s: %r", key, error)
