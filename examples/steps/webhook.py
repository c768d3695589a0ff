#!/usr/bin/env python3
"""A step that posts JSON to the address in WEBHOOK_URL, as a status page or a deploy freeze may take it.

[[steps]]
name = "status page"
during = ["incident", "drill", "watch"]
run = ["./webhook.py", "open"]
undo = ["./webhook.py", "close"]

The address is a secret, so it is in a variable and is never printed.
"""

import argparse
import json
import os
import sys
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

TOLD = ("cluster", "zone", "zone_id", "during", "run", "reason")


class NoRedirects(HTTPRedirectHandler):
    """Treats a redirect as a failure. urllib would follow it with a GET, and report success for a lost message."""

    def redirect_request(self, *_: object) -> None:
        return None


def post(url: str, action: str) -> None:
    told = {name: os.environ[f"SHIFTBOOK_STEP_{name.upper()}"] for name in TOLD}
    is_rehearsal = os.environ["SHIFTBOOK_STEP_REHEARSAL"] == "true"
    # A step may run twice, and its undo may get no output. With this key, the receiver can still pair the messages.
    key = f"{told['cluster']}/{told['zone_id']}/{'rehearsal' if is_rehearsal else 'real'}"
    body = json.dumps({"action": action, "key": key, "rehearsal": is_rehearsal, **told}).encode()
    build_opener(NoRedirects).open(Request(url, body, {"Content-Type": "application/json"}), timeout=20).close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Post to the address in WEBHOOK_URL.")
    parser.add_argument("action", choices=["open", "close"])
    action, url = parser.parse_args().action, os.environ.get("WEBHOOK_URL", "")
    if not url.startswith(("https://", "http://")) or url.split() != [url]:
        sys.exit("Set WEBHOOK_URL to the webhook's address.")
    try:
        post(url, action)
    except HTTPError as error:
        sys.exit(f"The webhook answered with status {error.code}.")
    except OSError as error:
        sys.exit(f"The webhook could not be reached: {error}.")
