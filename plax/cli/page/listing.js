// A pane of lines. Only those in sight exist as elements, so its length costs nothing.

const ROW_HEIGHT = 18;

function element(tag, className, text) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  if (text !== undefined) made.textContent = text;
  return made;
}

class Listing {
  // `syntax` has a named group for each class of text. `look(line)` gives a line's
  // {classes, heat, gutter, figure} as they are at the moment.
  constructor(pane, syntax, look, onClick) {
    Object.assign(this, { pane, syntax, look, lines: [], query: "" });
    this.sheet = pane.appendChild(element("div"));
    pane.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(pane);
    pane.addEventListener("click", (event) => {
      const row = event.target.closest(".row");
      const isCopying = !getSelection().isCollapsed && pane.contains(getSelection().anchorNode);
      if (row && !isCopying) onClick(this.lines[row.dataset.position]);
    });
  }

  show(lines) {
    this.lines = lines;
    const columns = lines.reduce((most, line) => Math.max(most, line.text.length), 0);
    this.sheet.style.height = `${(lines.length + 1) * ROW_HEIGHT}px`;
    this.sheet.style.width = `${columns + 16}ch`;
  }

  draw() {
    const first = Math.max(0, Math.floor(this.pane.scrollTop / ROW_HEIGHT) - 10);
    const count = Math.ceil(this.pane.clientHeight / ROW_HEIGHT) + 20;
    const lines = this.lines.slice(first, first + count);
    this.sheet.replaceChildren(...lines.map((line, i) => this.row(line, first + i)));
  }

  row(line, position) {
    const { classes, heat = 0, gutter = "", figure = "" } = this.look(line);
    const names = Object.keys(classes).filter((name) => classes[name]);
    const row = element("div", ["row", ...names].join(" "));
    row.dataset.position = position;
    row.style.top = `${position * ROW_HEIGHT}px`;
    row.style.setProperty("--heat", heat);
    row.append(element("span", "gutter", gutter), element("span", "figure", figure));
    row.appendChild(element("span", "text")).append(...this.pieces(line.text));
    return row;
  }

  // A line with a match shows that instead of its syntax.
  *pieces(text) {
    const literal = this.query.replace(/[^\w\s]/g, "\\$&");
    const pattern = this.matches(text) ? new RegExp(literal, "gi") : this.syntax;
    let end = 0;
    for (const found of text.matchAll(pattern)) {
      const kind = Object.keys(found.groups ?? {}).find((name) => found.groups[name]);
      yield text.slice(end, found.index);
      yield element(kind ? "span" : "mark", kind, found[0]);
      end = found.index + found[0].length;
    }
    yield text.slice(end);
  }

  matches(text) {
    return this.query !== "" && text.toLowerCase().includes(this.query);
  }

  // Scroll to the first line that passes, unless one is in sight.
  reveal(passes) {
    const { scrollTop, clientHeight } = this.pane;
    const inSight = this.lines.slice(
      Math.ceil(scrollTop / ROW_HEIGHT),
      Math.floor((scrollTop + clientHeight) / ROW_HEIGHT),
    );
    const position = this.lines.findIndex(passes);
    if (position >= 0 && !inSight.some(passes)) {
      this.pane.scrollTop = position * ROW_HEIGHT - clientHeight / 3;
    }
  }
}
