// A pane of lines. Only those in sight exist as elements, so its length costs nothing.

const ROW_HEIGHT = 18;
// The lines beyond each edge that are drawn too, so that scrolling shows no blank.
const MARGIN = 8;
// How far Shift and an arrow scroll a pane, and in which direction.
const SCROLL_STEP = 72;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

class Listing {
  // `syntax` has a named group for each class of text. `look(line)` gives a line's
  // {classes, heat, gutter, figure} as they are at the moment.
  constructor(pane, { syntax, look, onChoice }) {
    Object.assign(this, { pane, syntax, look, onChoice, lines: [], query: "", cursor: -1 });
    // The elements of the lines in sight, by position.
    this.rows = new Map();
    this.sheet = pane.appendChild(element("div"));
    pane.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(pane);
    pane.addEventListener("click", (event) => {
      const row = event.target.closest(".row");
      const isCopying = !getSelection().isCollapsed && pane.contains(getSelection().anchorNode);
      if (row && !isCopying) this.choose(Number(row.dataset.position));
    });
  }

  show(lines) {
    Object.assign(this, { lines, cursor: -1 });
    const columns = lines.reduce((most, line) => Math.max(most, line.text.length), 0);
    this.sheet.style.height = `${(lines.length + 1) * ROW_HEIGHT}px`;
    this.sheet.style.width = `${columns + 16}ch`;
    this.forgetRows();
  }

  // Mark `query`, which is in lower case, wherever it occurs.
  find(query) {
    if (query !== this.query) this.forgetRows();
    this.query = query;
  }

  forgetRows() {
    this.rows.clear();
    this.sheet.replaceChildren();
  }

  // The positions of the first line that is wholly in sight, and of the first that is not again.
  get sight() {
    // A zoomed browser scrolls to fractions of a pixel.
    const [top, bottom] = [
      this.pane.scrollTop - 1,
      this.pane.scrollTop + this.pane.clientHeight + 1,
    ];
    return [Math.max(0, Math.ceil(top / ROW_HEIGHT)), Math.floor(bottom / ROW_HEIGHT)];
  }

  draw() {
    const [top, bottom] = this.sight;
    const [first, last] = [
      Math.max(0, top - MARGIN),
      Math.min(this.lines.length - 1, bottom + MARGIN),
    ];
    for (const [position, row] of this.rows) {
      if (position >= first && position <= last) continue;
      row.remove();
      this.rows.delete(position);
    }
    for (let position = last; position >= first; position--) {
      if (!this.rows.has(position)) {
        const next = this.rows.get(position + 1) ?? null;
        this.rows.set(position, this.sheet.insertBefore(this.row(position), next));
      }
      this.paint(position);
    }
    this.pane.setAttribute("aria-activedescendant", `${this.pane.id}-${this.cursor}`);
  }

  row(position) {
    const row = Object.assign(element("div"), {
      id: `${this.pane.id}-${position}`,
      role: "option",
    });
    row.dataset.position = position;
    row.style.top = `${position * ROW_HEIGHT}px`;
    row.append(element("span", "gutter"), element("span", "figure"), element("span", "text"));
    row.lastChild.append(...this.pieces(this.lines[position].text));
    return row;
  }

  paint(position) {
    const row = this.rows.get(position);
    const { classes, heat = 0, gutter = "", figure = "" } = this.look(this.lines[position]);
    dress(row, { row: true, cursor: position === this.cursor, ...classes }, heat);
    row.ariaSelected = Boolean(classes.selected);
    [String(gutter), figure].forEach((text, i) => {
      if (row.children[i].textContent !== text) row.children[i].textContent = text;
    });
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

  // Choose a line, as a click on it does. A neighbour of those in sight scrolls by just one line.
  choose(position) {
    const [top, bottom] = this.sight;
    if (position === top - 1) this.pane.scrollTop = position * ROW_HEIGHT;
    if (position === bottom) this.pane.scrollTop += ROW_HEIGHT;
    this.moveTo(position);
    this.onChoice(this.lines[position], this);
  }

  // Put the cursor on a line. Unless it is in sight up to the line `last`, it comes near the top.
  moveTo(position, last = position) {
    const [top, bottom] = this.sight;
    this.cursor = position;
    if (position < top || last >= bottom) {
      this.pane.scrollTop = position * ROW_HEIGHT - this.pane.clientHeight / 3;
    }
  }

  // Go to a line that passes: one in sight if there is one, and otherwise the first.
  reveal(passes) {
    const [top, bottom] = this.sight;
    const inSight = this.lines.slice(top, bottom).findIndex(passes);
    const position = inSight >= 0 ? top + inSight : this.lines.findIndex(passes);
    if (position >= 0) this.moveTo(position);
  }

  // Scroll sideways to the match in the cursor's line, or back to the start if that shows it.
  revealMatch() {
    const match = this.sheet.querySelector(".cursor mark");
    const excess = match.offsetLeft + match.offsetWidth + 2 * ROW_HEIGHT - this.pane.clientWidth;
    this.pane.scrollLeft = Math.min(Math.max(excess, 0), match.offsetLeft);
  }

  // Act on a key, and say whether it was one of this pane's.
  press({ key, shiftKey }) {
    if (shiftKey && key in ARROWS) {
      this.pane.scrollBy(...ARROWS[key].map((sign) => sign * SCROLL_STEP));
      return true;
    }
    const [top, bottom] = this.sight;
    const [page, last] = [bottom - top - 1, this.lines.length - 1];
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Enter: 0 }[key];
    // A cursor that has been scrolled out of sight starts again at the top.
    const moved = this.cursor >= top && this.cursor < bottom ? this.cursor + step : top;
    const position = step === undefined ? { Home: 0, End: last }[key] : moved;
    if (position === undefined) return false;
    if (last >= 0) this.choose(Math.min(Math.max(position, 0), last));
    return true;
  }
}
