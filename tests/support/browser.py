"""What Chromium makes of a report."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

FRAME = """<iframe src="report.html" width="420" onload="
  const page = this.contentDocument, root = page.documentElement;
  document.body.appendChild(document.createElement('output')).textContent = JSON.stringify({
    text: page.body.innerText,
    sections: [...page.querySelectorAll('h2')].map(heading => heading.textContent),
    folded: [...page.querySelectorAll('details')].map(part => part.textContent).join(),
    scripts: page.scripts.length,
    pictures: [...page.images].filter(image => image.naturalWidth).length,
    overflows: root.scrollWidth > root.clientWidth,
  });"></iframe>"""


def seen_in_browser(report, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--headless", "--no-first-run", *(f"--disable-{part}" for part in quiet)]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    # A frame around the report can run a script, which the report itself forbids.
    shutil.copy(report, tmp_path)
    (tmp_path / "frame.html").write_text(FRAME)
    flags += ["--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}"]
    command = [browser, *flags, "--dump-dom", (tmp_path / "frame.html").as_uri()]
    dump = subprocess.run(command, capture_output=True, check=True, timeout=120, encoding="utf-8")
    return json.loads(html.unescape(re.search("<output>(.*)</output>", dump.stdout)[1]))
