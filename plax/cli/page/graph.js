// Drawing the dataflow graph, folding it, and moving about in it.

const FEW_ROWS = 40;
const LONG_EDGE = 420;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

class Graph {
  // `look(rows)` gives the {classes, heat, figure} of a box as they are at the moment.
  constructor(pane, look, onClick) {
    Object.assign(this, { pane, look, onClick, zoom: 1, views: new Map() });
    pane.addEventListener("pointerdown", () => (this.dragged = 0));
    pane.addEventListener("pointermove", (event) => {
      if (event.buttons !== 1 || event.pointerType !== "mouse") return;
      this.dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      pane.scrollBy(-event.movementX, -event.movementY);
    });
    pane.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoomTo(this.zoom * Math.exp(-event.deltaY / 300));
    });
  }

  // Each tape remembers what is open in it.
  show(stage, locations) {
    const isNew = !this.views.has(stage.rows);
    if (isNew) this.views.set(stage.rows, { tree: new Tree(stage, locations), open: new Set() });
    Object.assign(this, this.views.get(stage.rows));
    this.draw();
    for (let depth = 0; isNew && depth < 4; depth++) {
      const hidden = this.closed().reduce((sum, box) => sum + this.tree.children(box).length, 0);
      if (hidden && this.drawn.length + hidden <= FEW_ROWS) this.unfold();
    }
    if (isNew) this.drawn[0].node.scrollIntoView({ block: "center", inline: "end" });
  }

  closed() {
    return this.drawn.map(({ box }) => box).filter((box) => box.list && !box.isOpen);
  }

  unfold() {
    for (const box of this.closed()) this.open.add(box.id);
    this.draw();
  }

  foldAll() {
    this.open.clear();
    this.draw();
  }

  // The box stays where it is on the screen.
  toggle(box) {
    const before = this.drawn.find((x) => x.box === box).node.getBoundingClientRect();
    if (!this.open.delete(box.id)) this.open.add(box.id);
    this.draw();
    const after = this.drawn.find((x) => x.box === box).node.getBoundingClientRect();
    this.pane.scrollBy(after.left - before.left, after.top - before.top);
  }

  draw() {
    const { root } = this.tree;
    arrange(root, this.tree, this.open);
    this.drawn = [];
    const visit = (parent, left, top) => {
      for (const box of parent.children) {
        [box.left, box.top] = [left + box.x, top + box.y];
        this.drawn.push({ box, node: this.node(box) });
        if (box.isOpen) visit(box, box.left, box.top);
      }
    };
    visit(root, 0, 0);

    // An open scope leaves its edges to its members. An operation keeps its own, even when open.
    const ends = this.drawn.map(({ box }) => box).filter((x) => !x.isOpen || x.makes[0] === x.id);
    const makers = new Map(ends.flatMap((box) => box.makes.map((value) => [value, box])));
    this.edges = ends.flatMap((to) =>
      [...new Set(to.uses.map((value) => makers.get(value)))]
        .filter((from) => from && from !== to)
        .map((from) => ({ from, to, path: this.edge(from, to) })),
    );
    this.svg = shape("svg", { viewBox: `0 0 ${root.width} ${root.height}` });
    for (const { box, node } of this.drawn) if (box.isOpen) this.svg.append(node);
    for (const { path } of this.edges) this.svg.append(path);
    for (const { box, node } of this.drawn) if (!box.isOpen) this.svg.append(node);
    this.resize();
    const { scrollLeft, scrollTop } = this.pane;
    this.pane.replaceChildren(this.svg);
    this.pane.scrollTo(scrollLeft, scrollTop);
    this.paint();
  }

  node(box) {
    const arrow = !box.list ? "" : box.isOpen ? "\u25be " : "\u25b8 ";
    const node = shape(
      "g",
      { transform: `translate(${box.left} ${box.top})` },
      shape("title", {}),
      shape("rect", { width: box.width, height: box.height }),
      shape("text", { x: BOX.padding, y: box.note ? 14 : 21 }, arrow + clipped(box.label)),
      shape("text", { x: BOX.padding, y: 27 }, box.isOpen ? "" : clipped(box.note)),
    );
    node.addEventListener("click", () => {
      if (this.dragged > 4) return;
      if (box.list) this.toggle(box);
      if (box.makes[0] === box.id && box.rows.length) this.onClick(box.rows[0]);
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
    for (const { box, node } of this.drawn) {
      const { classes, heat, figure } = this.look(box.isOpen ? [] : box.rows);
      Object.assign(classes, { node: true, end: box.isEnd, fold: box.list, open: box.isOpen });
      box.isSelected = classes.selected;
      node.setAttribute("class", Object.keys(classes).filter((name) => classes[name]).join(" "));
      node.style.setProperty("--heat", heat);
      node.firstChild.textContent = [box.label, box.note, figure].filter(Boolean).join("\n");
    }
    for (const { from, to, path } of this.edges) {
      // The edges of a fold are mostly those of its other members.
      path.classList.toggle("selected", [from, to].some((x) => x.isSelected && x.rows.length === 1));
    }
  }

  reveal() {
    const selected = this.drawn.find(({ box }) => box.isSelected);
    selected?.node.scrollIntoView({ block: "center", inline: "center" });
  }

  resize() {
    this.svg.setAttribute("width", this.tree.root.width * this.zoom);
    this.svg.setAttribute("height", this.tree.root.height * this.zoom);
  }

  zoomTo(zoom) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.pane;
    const factor = Math.min(Math.max(zoom, 0.02), 3) / this.zoom;
    this.zoom *= factor;
    this.resize();
    this.pane.scrollTo(
      (scrollLeft + clientWidth / 2) * factor - clientWidth / 2,
      (scrollTop + clientHeight / 2) * factor - clientHeight / 2,
    );
  }

  fit() {
    const { width, height } = this.tree.root;
    this.zoomTo(Math.min(this.pane.clientWidth / width, this.pane.clientHeight / height, 1));
  }
}
