"""Stock Chromium and Firefox behind one interface, with real key presses and a real mouse.

Playwright drives Chromium. It needs a patched Firefox, so that is driven by Marionette, its own
protocol for WebDriver. Both browsers are kept from reaching for the network.
"""

import base64
import contextlib
import json
import re
import shutil
import socket
import subprocess
import threading

import pytest

WIDTH, HEIGHT = 1400, 850
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-first-run",
]
FIREFOX_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    # As few processes as it can do with.
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
    "layers.gpu-process.enabled": False,
    # Any free port, and the dark scheme, as Chromium has the light one.
    "marionette.port": 0,
    "layout.css.prefers-color-scheme.content-override": 0,
}
# WebDriver's codes for the keys that type no character.
CODES = {
    "Tab": "\ue004",
    "Enter": "\ue006",
    "Shift": "\ue008",
    "Control": "\ue009",
    "Escape": "\ue00c",
    "PageDown": "\ue00f",
    "End": "\ue010",
    "Home": "\ue011",
    "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}


def installed(*names):
    """The path of a browser. The test is skipped if there is none."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"no {names[0]}")


def together(chord):
    """The keys of a chord such as "Shift+Enter"."""
    return re.split(r"(?<=\w)\+", chord)


class Chromium:
    def __init__(self, cleanup, folder):
        program = installed("chromium", "chromium-browser")
        playwright = pytest.importorskip("playwright.sync_api").sync_playwright()
        browser = cleanup.enter_context(playwright).chromium.launch(
            executable_path=program, args=CHROMIUM_FLAGS
        )
        self.page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
        # What goes wrong while a page loads, and any request that it makes.
        self.complaints = []
        self.page.on("pageerror", self.complaints.append)
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("request", lambda x: x.is_navigation_request() or self.complaints.append(x))

    def open(self, url):
        self.page.goto(url)

    def resize(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})

    def back(self):
        self.page.go_back()

    def run(self, function, *args):
        return self.page.evaluate(f"args => ({function})(...args)", list(args))

    def press(self, *chords):
        for chord in chords:
            self.page.keyboard.press(chord)

    def click(self, point):
        self.page.mouse.click(*point)

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end)
        self.page.mouse.up()

    def roll(self, point, distance):
        """Turn the wheel with Ctrl held."""
        self.page.mouse.move(*point)
        self.page.keyboard.down("Control")
        self.page.mouse.wheel(0, distance)
        self.page.keyboard.up("Control")

    def picture(self):
        return self.page.screenshot()


class Firefox:
    def __init__(self, cleanup, folder):
        program, self.complaints = installed("firefox-esr", "firefox"), []
        lines = (f'user_pref("{x}", {json.dumps(y)});\n' for x, y in FIREFOX_PREFERENCES.items())
        (folder / "user.js").write_text("".join(lines))
        process = subprocess.Popen(
            [program, "--headless", "--marionette", "--no-remote", "--profile", folder],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        cleanup.enter_context(process)
        cleanup.callback(process.terminate)
        port = next(x for line in process.stdout if (x := re.search(r"on port (\d+)", line)))[1]
        threading.Thread(target=process.stdout.read, daemon=True).start()  # or its pipe may fill
        connection = cleanup.enter_context(socket.create_connection(("127.0.0.1", port), 120))
        self._stream = cleanup.enter_context(connection.makefile("rwb"))
        self._receive()  # its greeting
        self._send("NewSession")
        self.resize(WIDTH, HEIGHT)

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def _send(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result

    def _perform(self, device, actions):
        self._send("PerformActions", actions=[{"type": device, "id": device, "actions": actions}])

    def open(self, url):
        self._send("Navigate", url=url)

    def resize(self, width, height):
        self._send("SetWindowRect", width=width, height=height + 90)  # with its own bars

    def back(self):
        self._send("Back")

    def run(self, function, *args):
        script = f"return ({function})(...arguments)"
        return self._send("ExecuteScript", script=script, args=args)["value"]

    def press(self, *chords):
        actions = []
        for keys in map(together, chords):
            actions += [{"type": "keyDown", "value": CODES.get(x, x)} for x in keys]
            actions += [{"type": "keyUp", "value": CODES.get(x, x)} for x in keys[::-1]]
        self._perform("key", actions)

    def click(self, point):
        self.drag(point, point)

    def drag(self, start, end):
        first, second = ({"type": "pointerMove", "x": x, "y": y} for x, y in (start, end))
        down, up = ({"type": name, "button": 0} for name in ("pointerDown", "pointerUp"))
        self._perform("pointer", [first, down, second, up])

    def roll(self, point, distance):
        x, y = point
        self._perform("key", [{"type": "keyDown", "value": CODES["Control"]}])
        self._perform(
            "wheel", [{"type": "scroll", "x": x, "y": y, "deltaX": 0, "deltaY": distance}]
        )
        self._send("ReleaseActions")

    def picture(self):
        return base64.b64decode(self._send("TakeScreenshot", full=False)["value"])


@contextlib.contextmanager
def started(name, folder):
    """The browser `name`, which may keep its profile in `folder`."""
    with contextlib.ExitStack() as cleanup:
        yield {"chromium": Chromium, "firefox": Firefox}[name](cleanup, folder)
