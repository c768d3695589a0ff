"""Pages in a real Chromium, at the sizes of a laptop and of a small phone."""

import json
import os
import re
import subprocess
from html import escape, unescape
from pathlib import Path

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


def look_at(*pages):
    """For each page, what each screen shows."""
    frames = (
        f'<iframe width="{w}" height="{h}" srcdoc="{escape(page)}"></iframe>' for page in pages for w, h in SCREENS
    )
    (path := Path("look.html").absolute()).write_text(
        f'<meta charset="utf-8">{"".join(frames)}<script>{_LOOK}</script>'
    )
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
    flags = ["--headless", "--disable-gpu", f"--user-data-dir={path.parent}/profile", *quiet]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    shown = subprocess.run(["chromium", *flags, "--dump-dom", path], capture_output=True, text=True, timeout=120)
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", shown.stdout)[1]))
    return [seen[first : first + len(SCREENS)] for first in range(0, len(seen), len(SCREENS))]
