"""The dashboard in headless Chromium. Screenshots go to the folder in the second argument."""

import base64
import json
import re
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

from trial import URL, Head, check, eventually, running_head, trouble_program, troupe

MARKUP = "<img src=x onerror=document.title='ran'>"
CONFIG = """
model = { layers = 2, heads = 2, width = 64, context = 64, vocabulary = 256 }
data = { train = "text.txt" }
optimizer = { learning_rate = 0.003 }
run = { steps = 150, batch = 8, workers = 1, output = "run", device = "cpu" }
"""


class Browser:
    """One tab, driven by the DevTools protocol over the pipes that Chromium expects as 3 and 4."""

    def __init__(self, profile: Path) -> None:
        ours, theirs = socket.socketpair()
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe"]
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&0', "sh", *flags, f"--user-data-dir={profile}"]
        self.process = subprocess.Popen(command, stdin=theirs.fileno(), stderr=subprocess.DEVNULL)
        theirs.close()
        ours.settimeout(120)
        self.socket, self.unread, self.calls = ours, b"", 0
        self.session: dict[str, str] = {}
        self.events: list[dict[str, Any]] = []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Runtime.enable")
        self.call("Network.enable")
        self.call(
            "Emulation.setDeviceMetricsOverride", width=1200, height=900, deviceScaleFactor=1, mobile=False
        )

    def call(self, method: str, **parameters: object) -> dict[str, Any]:
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": parameters, **self.session}
        self.socket.sendall(json.dumps(message).encode() + b"\0")
        while True:
            while b"\0" not in self.unread:
                if not (more := self.socket.recv(1 << 20)):
                    raise SystemExit("FAILED: Chromium ended")
                self.unread += more
            text, self.unread = self.unread.split(b"\0", 1)
            reply = json.loads(text)
            if reply.get("id") == self.calls:
                return dict(reply["result"])
            self.events.append(reply)

    def run(self, script: str) -> object:
        return self.call("Runtime.evaluate", expression=script, returnByValue=True)["result"].get("value")

    def shows(self, what: str, selector: str, text: str) -> None:
        element = f"document.querySelector({json.dumps(selector)})"
        eventually(what, lambda: text in str(self.run(f"{element}.checkVisibility() && {element}.innerText")))

    def click(self, selector: str, text: str) -> None:
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        element = f"{elements}.find((each) => each.innerText.includes({json.dumps(text)}))"
        eventually(f"a click on {text}", lambda: self.run(f"{element}?.click() ?? Boolean({element})"))

    def is_clean(self) -> bool:
        """Whether no markup has made an element, and the page has no word that is not meant for people."""
        text = str(self.run("document.body.innerText"))
        has_no_image = self.run("document.images.length === 0 && document.title") == "Troupe"
        return has_no_image and not re.search(r"Supervisor|\d bytes|undefined|null|NaN|false", text)

    def log_in(self, token: str) -> None:
        self.shows("it asks for the token", "#login", "Token")
        self.run(f"token.value = {json.dumps(token)}; login.requestSubmit()")

    def screenshot(self, name: str) -> None:
        page = {"x": 0, "y": 0, "width": 1200, "height": self.run("document.body.scrollHeight"), "scale": 1}
        image = self.call("Page.captureScreenshot", clip=page, captureBeyondViewport=True)["data"]
        (Path(sys.argv[2]) / name).write_bytes(base64.b64decode(image))

    def close(self) -> None:
        self.socket.close()
        self.process.wait()


def try_markup(browser: Browser, head: Head) -> None:
    go = head.folder / "go"
    script = 'echo "$1"; "$3" detach "$1"; until [ -e "$2" ]; do sleep 0.1; done; echo later'
    flags = ["--no-wait", "--id", MARKUP, "--gpus", "0.5"]
    troupe("job", "submit", *flags, "--", "sh", "-c", script, "sh", MARKUP, go, trouble_program())
    for place in ("#jobs", "#actors", "#gpus"):
        browser.shows(f"markup stays text in {place}", place, MARKUP)
    browser.shows("the GPU has its holder", "#gpus", "(50%)")
    check("the overview is clean", browser.is_clean())
    browser.click("#jobs a", MARKUP)
    for place in ("#title", "#log", "#actors", "#workers"):
        browser.shows(f"markup stays text in the job's {place}", place, MARKUP)
    check("the job's page is clean", browser.is_clean())
    browser.screenshot("markup.png")
    go.touch()
    browser.shows("the log is live", "#log", "later")
    browser.shows("the status follows", "#title", "SUCCEEDED")
    browser.click("#actors a", MARKUP)
    browser.shows("markup stays text on the actor's page", "#title", f"Actor {MARKUP}")
    browser.click("button", "Read stacks")
    browser.shows("the actor has a stack", "#stacks", "troupe-worker")
    check("the actor's page is clean", browser.is_clean())
    troupe("actor", "kill", MARKUP)
    troupe("job", "delete", MARKUP)


def try_troubles(browser: Browser) -> None:
    for trouble in ("busy-loop", "deadlock", "leak", "crash-loop"):
        troupe("job", "submit", "--no-wait", "--id", trouble, "--", trouble_program(), trouble)
    browser.click("h1 a", "Troupe")
    browser.shows("a crash loop shows on the overview", "#actors", "SIGABRT")
    browser.click("#actors a", "cache")
    browser.shows("a leak shows in the actor's plot", "#usage", "Memory: 2")
    browser.shows("its calls are on the timeline", "#timeline", "node ")
    browser.screenshot("actor.png")

    browser.call("Page.navigate", url=f"{URL}/#deadlock")
    browser.shows("a deadlock shows in the job's calls", "#calls", "its turn at actor 'left'")
    browser.click("button", "Read stacks")
    browser.shows("and in its stacks", "#stacks", "Peer.ask on actor 'left', waiting")
    check("that page is clean", browser.is_clean())
    browser.screenshot("job.png")

    browser.click("#about a", "1")
    browser.shows("the node has a page", "#title", "Node 1 alive")
    browser.shows("with its processes", "#workers", "the job's command")
    browser.shows("and their use over time", "#usage", "CPU")
    check("the node's page is clean", browser.is_clean())
    browser.screenshot("node.png")
    troupe("job", "stop", "busy-loop")
    browser.click("h1 a", "Troupe")


def try_dashboard(browser: Browser, head: Head) -> None:
    browser.call("Page.navigate", url=URL)
    browser.log_in("wrong")
    browser.shows("a wrong token is refused", "#trouble", "refused")
    browser.screenshot("login.png")
    browser.log_in(head.token)
    browser.shows("the nodes are listed", "#nodes", "zone=b")
    browser.call("Page.reload")
    browser.shows("the token is asked for once", "#nodes", "zone=b")

    try_markup(browser, head)
    try_troubles(browser)

    work = head.folder / "work"
    work.mkdir()
    (work / "run.toml").write_text(CONFIG)
    (work / "text.txt").write_bytes((Path(__file__).parents[3] / "LICENSE").read_bytes())
    troupe("job", "submit", "--no-wait", "--id", "service", "--cpus", "1", "--", "sleep", "600")
    troupe("job", "submit", "--no-wait", "--id", "too-big", "--cpus", "64", "--", "./simulate")
    troupe("job", "submit", "--id", "training", "--working-dir", work, "--", "troupe", "train", "run.toml")
    browser.shows("the pending job has a reason", "#pending", "64")
    browser.shows("the run has ended", "#jobs", "training\tSUCCEEDED")
    browser.screenshot("overview.png")
    browser.click("#jobs a", "training")
    steps = "[...document.querySelectorAll('#plots polyline')].map((line) => line.points.length)"
    eventually("loss and throughput are plotted for every step", lambda: browser.run(steps) == [150, 150])
    browser.screenshot("training.png")

    fetched = [
        each["params"]["request"]["url"]
        for each in browser.events
        if each["method"] == "Network.requestWillBeSent"
    ]
    check("everything comes from the head", fetched and all(url.startswith(URL) for url in fetched))
    check("no script throws", all(each["method"] != "Runtime.exceptionThrown" for each in browser.events))


def main() -> None:
    with running_head("--cpus", "4", "--gpus", "none", "--label", "zone=a") as head:
        # Nothing here computes on the GPU, so a name is enough.
        troupe(
            "start",
            "--address",
            "127.0.0.1:7420",
            "--cpus",
            "2",
            "--gpus",
            "GPU-example",
            "--label",
            "zone=b",
        )
        browser = Browser(head.folder / "browser")
        try:
            try_dashboard(browser, head)
        finally:
            browser.close()


if __name__ == "__main__":
    main()
