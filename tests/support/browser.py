"""Pages in a real Chromium: as a laptop and a small phone show them, or in tabs that a test clicks and types in."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from html import escape, unescape
from itertools import count
from pathlib import Path

import pytest

from support.waiting import eventually

NEEDS_CHROMIUM = pytest.mark.skipif(not shutil.which("chromium"), reason="there is no Chromium")
SCREENS = ((1280, 720), (360, 640))
_LOOK = """
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect();
  return {
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    first_screen: all("h1, h2, p, pre, td").filter(e => box(e).bottom <= frame.height)
      .map(e => e.innerText).join("\\n"),
    lines: all("path.zone").filter(line => box(line).width > 200).length,
    labels: all("svg text").filter(text => box(text).height >= 9).map(text => text.textContent),
    fixes: all("tr.more").map(row => getComputedStyle(row.previousElementSibling).borderBottomWidth),
    injected: all("img, script").length,
  };
}));
"""


def _chromium():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
    quiet.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    return ["chromium", "--headless", "--disable-gpu", f"--user-data-dir={Path.cwd()}/profile", *quiet, *as_root]


def look_at(*pages):
    """For each page, what each screen shows."""
    frames = (
        f'<iframe width="{w}" height="{h}" srcdoc="{escape(page)}"></iframe>' for page in pages for w, h in SCREENS
    )
    (path := Path("look.html").absolute()).write_text(
        f'<meta charset="utf-8">{"".join(frames)}<script>{_LOOK}</script>'
    )
    shown = subprocess.run([*_chromium(), "--dump-dom", path], capture_output=True, text=True, timeout=120)
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", shown.stdout)[1]))
    return [seen[first : first + len(SCREENS)] for first in range(0, len(seen), len(SCREENS))]


@contextmanager
def open_browser():
    """Chromium takes its DevTools commands on descriptor 3 and answers on 4, so it opens no port."""
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *_chromium()]
    command += ["--remote-debugging-pipe", "--window-size=1400,1400", "--force-prefers-reduced-motion"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Browser(process)  # it exits when its pipe is closed


class Browser:
    def __init__(self, process):
        self._process, self._ids = process, count(1)

    def open(self, url):
        target = self.send("Target.createTarget", url=url, newWindow=True)
        return Tab(self, self.send("Target.attachToTarget", **target, flatten=True)["sessionId"])

    def send(self, method, session=None, **parameters):
        request = {"id": next(self._ids), "method": method, "params": parameters}
        self._process.stdin.write(json.dumps(request | ({"sessionId": session} if session else {})).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != request["id"]:
            pass
        return message.get("result", {})  # there is none while a page is being replaced

    def _receive(self):
        message = bytearray()
        while (byte := self._process.stdout.read(1)) != b"\0":
            assert byte, "Chromium has exited"
            message += byte
        return json.loads(message)


class Tab:
    def __init__(self, browser, session):
        self._browser, self._session = browser, session

    def evaluate(self, script):
        answer = self._send("Runtime.evaluate", expression=script, returnByValue=True)
        return answer.get("result", {}).get("value")

    def close(self):
        self._send("Page.close")

    def shows(self, text):
        return text in (self.evaluate("document.body.innerText") or "")

    def wait_until(self, condition):
        """Says what the page showed if the condition never holds, since a failure is hard to repeat."""
        try:
            return eventually(condition, 60)
        except AssertionError as error:
            error.add_note(f"The page showed:\n{self.evaluate('document.body.innerText')}")
            raise

    def click(self, selector, text=""):
        """Clicks the last match that has the text, once it is on top and has stopped moving."""
        script = f"""(() => {{
          const found = [...document.querySelectorAll({json.dumps(selector)})]
            .findLast(element => element.checkVisibility() && element.textContent.includes({json.dumps(text)}));
          found.scrollIntoView({{block: "nearest"}});
          const box = found.getBoundingClientRect(), x = box.x + box.width / 2, y = box.y + box.height / 2;
          return found.contains(document.elementFromPoint(x, y)) && {{x, y}};
        }})()"""
        places = [None]

        def settled():
            places.append(self.evaluate(script))
            return places[-1] == places[-2] and places[-1]

        place = self.wait_until(settled)
        for kind in ("mouseMoved", "mousePressed", "mouseReleased"):
            self._send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def type(self, selector, text):
        self.click(selector)
        self._send("Input.insertText", text=text)

    def select(self, selector, text):
        """Chooses from a native drop-down list, which the page does not draw."""
        script = f"""(() => {{
          const list = document.querySelector({json.dumps(selector)});
          [...list.options].find(option => option.text.trim() === {json.dumps(text)}).selected = true;
          return list.dispatchEvent(new Event("change", {{bubbles: true}}));
        }})()"""
        self.wait_until(lambda: self.evaluate(script))

    def _send(self, method, **parameters):
        return self._browser.send(method, self._session, **parameters)
