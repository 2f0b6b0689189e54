"""One who uses the page of `plax view`: sees what is on the screen, presses keys and clicks."""

# Waits until the page has been drawn, and then gives the elements that are in sight.
IN_SIGHT = """async (selector) => {
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return [...document.querySelectorAll(selector)].flatMap((x) => {
        const own = x.getBoundingClientRect();
        const pane = (x.closest(".listing, #graph") ?? document.body).getBoundingClientRect();
        const [left, right] = [Math.max(own.left, pane.left), Math.min(own.right, pane.right)];
        const [top, bottom] = [Math.max(own.top, pane.top), Math.min(own.bottom, pane.bottom)];
        if (right - left < 1 || bottom - top < Math.min(own.height, 12) - 0.5) return [];
        if (getComputedStyle(x).visibility !== "visible") return [];
        const text = (x.querySelector(".text, text") ?? x).textContent.trim();
        const part = (name) => x.querySelector(name)?.textContent ?? "";
        const point = [Math.min(left + 60, (left + right) / 2), Math.min(top + 9, bottom - 1)];
        const box = [own.left, own.top, own.width, own.height];
        const [gutter, figure] = [".gutter", ".figure"].map(part);
        return [{ text, gutter, figure, box, point: point.map(Math.round) }];
    });
}"""
WATCH_ERRORS = (
    """() => addEventListener("error", ({ message }) => (document.body.dataset.error = message))"""
)


class User:
    def __init__(self, browser):
        self.browser, self.press = browser, browser.press

    def open(self, path):
        self.browser.open(path.absolute().as_uri())
        self.browser.run(WATCH_ERRORS)
        return self

    def errors(self):
        thrown = self.browser.run("() => document.body.dataset.error ?? null")
        return [*self.browser.complaints, *filter(None, [thrown])]

    def sees(self, selector, text=""):
        """The elements in sight that have `text`, each with its `text`, `figure` and `box`."""
        return [x for x in self.browser.run(IN_SIGHT, selector) if text in x["text"]]

    def reads(self, selector):
        return [x["text"] for x in self.sees(selector)]

    def text(self, selector):
        return self.browser.run("(x) => document.querySelector(x).textContent", selector)

    def selected(self, pane):
        return self.reads(f"#{pane} .selected")

    def focus(self):
        return self.browser.run("() => document.activeElement.id")

    def click(self, selector, text=""):
        self.browser.click(self.sees(selector, text)[0]["point"])

    def search(self, text):
        self.press("/", *text)

    def stage(self, name):
        self.click("#stages button", name)
