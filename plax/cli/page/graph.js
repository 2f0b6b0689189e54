// Drawing the dataflow graph, folding it, and going from box to box.

const FEW_BOXES = 40;
const LONG_EDGE = 420;
const ZOOM_STEP = 1.3;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// The point that stands for a box: the middle of a closed one, and the title of an open one.
function pointOf({ left, top, width, height, isOpen }) {
  return isOpen ? [left + BOX.padding, top + BOX.padding] : [left + width / 2, top + height / 2];
}

const firstInside = (box) => box.children.find((x) => !x.isEnd) ?? box.children[0];

function least(items, cost) {
  return items.reduce((best, item) => (best && cost(best) <= cost(item) ? best : item), undefined);
}

class Graph {
  // `look(rows)` gives the {classes, heat, figure} of a box as they are at the moment.
  constructor(pane, { look, onChoice }) {
    Object.assign(this, { pane, look, onChoice, layer: shape("g", {}), foldings: new Map() });
    pane.append(shape("svg", {}, this.layer));
    this.viewport = new Viewport(pane, this.layer);
  }

  // Each tape remembers what is open in it. A new one is opened as far as it stays small.
  show(stage) {
    if (this.tree?.stage.rows === stage.rows) return;
    const isNew = !this.foldings.has(stage.rows);
    if (isNew) this.foldings.set(stage.rows, { tree: new Tree(stage), open: new Set() });
    Object.assign(this, this.foldings.get(stage.rows), { cursor: null });
    this.draw();
    while (isNew && this.folds.length) {
      const hidden = sum(this.folds, (box) => this.tree.children(box).length);
      if (this.boxes.length + hidden > FEW_BOXES) break;
      for (const box of this.folds) this.open.add(box.id);
      this.draw();
    }
    this.viewport.readAt(pointOf(this.closed.find((box) => !box.isEnd) ?? this.boxes[0]));
  }

  get closed() {
    return this.boxes.filter((box) => !box.isOpen);
  }

  get folds() {
    return this.closed.filter((box) => box.list);
  }

  isInSight(box) {
    return this.viewport.isInSight(pointOf(box));
  }

  // Of `boxes`, the one that is selected and in sight, or else the nearest to the pane's middle.
  foremost(boxes) {
    const [x, y] = this.viewport.middle;
    return least(boxes, (box) => {
      const [left, top] = this.viewport.onScreen(pointOf(box));
      return box.isSelected && this.isInSight(box) ? 0 : Math.hypot(left - x, top - y);
    });
  }

  // Open the folds that are in sight, or else the nearest. What one of them holds takes its place.
  unfold() {
    const inSight = this.folds.filter((box) => this.isInSight(box));
    const working = inSight.filter((box) => !box.isEnd);
    const anchor = this.foremost([working, inSight, this.folds].find((x) => x.length) ?? []);
    if (!anchor) return;
    const place = inSight.length ? this.viewport.onScreen(pointOf(anchor)) : undefined;
    for (const box of [anchor, ...inSight]) this.open.add(box.id);
    this.draw();
    const heir = anchor.children.find((box) => box.isSelected) ?? firstInside(anchor);
    this.viewport.pin(pointOf(heir), place);
    this.cursor = heir;
    this.paint();
  }

  foldAll() {
    const [value] = this.foremost(this.closed).makes;
    const holder = this.tree.root.children.find((box) => box.makes.some((x) => isPartOf(value, x)));
    this.open.clear();
    this.cursor = null;
    this.draw();
    this.viewport.readAt(pointOf(holder ?? this.boxes[0]));
  }

  // The corner of the box stays where it is, unless that would leave all that it holds unseen.
  toggle(box) {
    const place = this.viewport.onScreen([box.left, box.top]);
    if (!this.open.delete(box.id)) this.open.add(box.id);
    this.draw();
    this.viewport.pin([box.left, box.top], place);
    const shown = box.isOpen ? box.children : [box];
    if (!shown.some((x) => this.isInSight(x))) {
      this.viewport.centre(pointOf(box.isOpen ? firstInside(box) : box));
    }
  }

  draw() {
    const { root } = this.tree;
    arrange(root, this.tree, this.open);
    this.viewport.size = root;
    this.boxes = [];
    const visit = (parent, left, top) => {
      for (const box of parent.children) {
        [box.left, box.top] = [left + box.x, top + box.y];
        box.node = this.node(box);
        this.boxes.push(box);
        if (box.isOpen) visit(box, box.left, box.top);
      }
    };
    visit(root, 0, 0);

    // An open scope leaves its edges to its members. An operation keeps its own, even when open.
    const ends = this.boxes.filter((box) => !box.isOpen || box.row !== undefined);
    const makers = new Map(ends.flatMap((box) => box.makes.map((value) => [value, box])));
    this.edges = ends.flatMap((to) =>
      [...new Set(to.uses.map((value) => makers.get(value)))]
        .filter((from) => from && from !== to)
        .map((from) => ({ from, to, path: this.edge(from, to) })),
    );
    this.layer.replaceChildren();
    for (const box of this.boxes) if (box.isOpen) this.layer.append(box.node);
    for (const { path } of this.edges) this.layer.append(path);
    for (const box of this.closed) this.layer.append(box.node);
    this.paint();
  }

  node(box) {
    const arrow = !box.list ? "" : box.isOpen ? "\u25be " : "\u25b8 ";
    const node = shape(
      "g",
      { transform: `translate(${box.left} ${box.top})` },
      shape("title", {}),
      shape("rect", {
        width: box.width,
        height: box.height,
        rx: box.isEnd && !box.isOpen ? 16 : 4,
      }),
      shape("text", { x: BOX.padding, y: box.note ? 14 : 21 }, arrow + clipped(box.label)),
      shape("text", { x: BOX.padding, y: 27 }, box.isOpen ? "" : clipped(box.note)),
    );
    node.addEventListener("click", () => {
      if (!this.viewport.wasDragged) this.activate(box);
    });
    return node;
  }

  edge(from, to) {
    const [x0, y0] = [from.left + from.width, from.top + from.height / 2];
    const [x1, y1] = [to.left, to.top + to.height / 2];
    // One that passes other boxes bows, or it would run straight through them.
    const bow = x1 - x0 > 4 * BOX.stride ? Math.min((x1 - x0) / 6, y0 + 20, y1 + 20, 70) : 0;
    const reach = Math.min((x1 - x0) / 2, 160);
    return shape("path", {
      d: `M${x0} ${y0}C${x0 + reach} ${y0 - bow} ${x1 - reach} ${y1 - bow} ${x1} ${y1}`,
      class: x1 - x0 > LONG_EDGE ? "edge long" : "edge",
    });
  }

  paint() {
    for (const box of this.boxes) {
      const { classes, heat, figure } = this.look(box.isOpen ? [] : box.rows);
      const own = { node: true, end: box.isEnd, fold: box.list, open: box.isOpen };
      dress(box.node, { ...classes, ...own, cursor: box === this.cursor }, heat);
      box.isSelected = classes.selected;
      box.node.firstChild.textContent = [box.label, box.note, figure].filter(Boolean).join("\n");
    }
    for (const { from, to, path } of this.edges) {
      // The edges of a fold are mostly those of its other members.
      path.classList.toggle(
        "selected",
        [from, to].some((x) => x.isSelected && x.rows.length === 1),
      );
    }
  }

  reveal() {
    const selected = this.boxes.filter((box) => box.isSelected);
    if (!selected.length) return;
    this.cursor = selected.find((box) => this.isInSight(box)) ?? selected[0];
    if (!this.isInSight(this.cursor)) this.viewport.centre(pointOf(this.cursor));
  }

  // Put the cursor on a box, and choose its operation if it is one.
  choose(box) {
    this.cursor = box;
    if (box.row === undefined) this.paint();
    else this.onChoice(box.row, this);
  }

  goTo(box) {
    if (!this.isInSight(box)) this.viewport.centre(pointOf(box));
    this.choose(box);
  }

  activate(box) {
    if (box.list) this.toggle(box);
    this.choose(box);
  }

  // The nearest box in a direction, where a step aside counts for more than one ahead.
  neighbour(from, [right, down]) {
    const [x, y] = pointOf(from);
    const ahead = (box) => (pointOf(box)[0] - x) * right + (pointOf(box)[1] - y) * down;
    const aside = (box) => Math.abs((pointOf(box)[0] - x) * down + (pointOf(box)[1] - y) * right);
    const isBeside = (box) => right !== 0 && !box.isOpen && box.left === from.left;
    const candidates = this.boxes.filter((box) => ahead(box) > 1 && !isBeside(box));
    return least(candidates, (box) => ahead(box) + 2 * aside(box)) ?? from;
  }

  // Act on a key, and say whether it was one of this pane's.
  press({ key, shiftKey }) {
    const { cursor } = this;
    // One that has been folded away or panned out of sight starts again in the middle.
    const isLost = !this.boxes.includes(cursor) || !this.isInSight(cursor);
    const from = isLost ? this.foremost(this.closed) : cursor;
    if (key in ARROWS && shiftKey)
      this.viewport.moveBy(...ARROWS[key].map((x) => -x * SCROLL_STEP));
    else if (key in ARROWS) this.goTo(isLost ? from : this.neighbour(from, ARROWS[key]));
    else if (key === "Enter" || key === " ") this.activate(from);
    else if (key === "Home" || key === "End") this.goTo(this.boxes.at(key === "Home" ? 0 : -1));
    else return false;
    return true;
  }
}
