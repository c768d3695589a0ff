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
_CLICK = """
for (const type of ["pointerdown", "mousedown", "pointerup", "mouseup"])
  found.dispatchEvent(new PointerEvent(type, {bubbles: true, cancelable: true, pointerType: "mouse"}));
found.click();
return true;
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
        answer = self._send("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        return answer.get("result", {}).get("value")

    def close(self):
        self._send("Page.close")

    def shows(self, text, within="body"):
        return text in (self.evaluate(f"document.querySelector({json.dumps(within)}).innerText") or "")

    def wait_until(self, condition):
        """Says what the page showed if the condition never holds, since a failure is hard to repeat."""
        try:
            return eventually(condition, 60)
        except AssertionError as error:
            error.add_note(f"The page showed:\n{self.evaluate('document.body.innerText')}")
            raise

    def wait_for_timers(self, milliseconds):
        """Returns once the page's timers that are due within that time have run, however busy the machine is."""
        self.evaluate(f"new Promise(resolve => setTimeout(resolve, {milliseconds}))")

    def click(self, selector, text=""):
        self.wait_until(lambda: self.click_if_ready(selector, text))

    def click_if_ready(self, selector, text=""):
        return self._act_on(selector, text, _CLICK)

    def type(self, selector, text):
        action = f'found.focus(); return document.execCommand("insertText", false, {json.dumps(text)});'
        self.wait_until(lambda: self._act_on(selector, "", action))

    def _act_on(self, selector, text, action):
        """Acts on the last match that has the text, if a person could reach it. Returns whether it did.

        One script finds the element and acts on it. A page that is still loading can move between two scripts, so a
        click at a position that was measured earlier may land on something else.
        """
        return self.evaluate(f"""(() => {{
          const found = [...document.querySelectorAll({json.dumps(selector)})]
            .findLast(element => element.checkVisibility() && element.textContent.includes({json.dumps(text)}));
          found.scrollIntoView({{block: "nearest"}});
          const box = found.getBoundingClientRect();
          const on_top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
          if (found.disabled || !found.contains(on_top)) return false;
          {action}
        }})()""")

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
