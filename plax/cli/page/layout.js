// The dataflow graph as a tree of boxes, and where each box goes.
//
// A fold is a run of consecutive operations in one scope. The forward and the backward part of a
// scope are thus two folds, and folding never makes a cycle.

const BOX = { height: 34, gap: 10, stride: 26, padding: 10, title: 22, letter: 6.7 };
const MOST_CHILDREN = 120;
const MOST_LETTERS = 26;

// A box has an `id`, a `label`, a `note`, the `rows` of the tape that it stands for, and the values
// that it `makes` and `uses`. That of one operation has its `row`. One that folds can `list` its
// children, and keeps them once it has.
class Tree {
  constructor(stage) {
    this.stage = stage;
    this.root = { id: "", rows: [], list: () => this.block(0, "") };
  }

  children(box) {
    return (box.children ??= this.shortened(box.list(), box.id));
  }

  block(number, parent) {
    const { start, end, inputs } = this.stage.blocks[number];
    const id = `${parent}@${number}`;
    const value = (maker) => `${id}:${maker}`;
    const leaf = (row) => {
      const { op, type, uses, regions, location } = this.stage.rows[row];
      const label = op ?? "return";
      const box = {
        id: value(row),
        label,
        note: type ?? "",
        row,
        rows: [row],
        path: pathOf(location),
      };
      Object.assign(box, { isEnd: !op, makes: [box.id], uses: uses.map(value) });
      if (regions?.length) {
        box.label = `${op} ${this.stage.blocks[regions[0]].name}`;
        box.list = () => [...new Set(regions)].flatMap((region) => this.block(region, box.id));
      }
      return box;
    };
    const ops = Array.from({ length: end - start - 1 }, (_, i) => leaf(start + 1 + i));
    // A scope that holds the whole block, as that of a region's caller does, is no fold.
    let shared = 0;
    while (ops[0]?.path[shared] && ops.every((x) => x.path[shared] === ops[0].path[shared]))
      shared++;
    const scopeOf = ({ path, row }) => {
      const [outermost, ...rest] = path.slice(shared);
      if (outermost === undefined) return [];
      return [isBackward(this.stage.rows[row]) ? `${outermost} (backward)` : outermost, ...rest];
    };
    const taken = inputs.map(([label, note], i) => {
      const own = value(-1 - i);
      return { id: own, label, note, rows: [], isEnd: true, makes: [own], uses: [] };
    });
    const argumentOf = (box) => box.label.split(".").slice(0, -1);
    return [...this.grouped(taken, argumentOf, 0), ...this.grouped(ops, scopeOf, 0), leaf(end)];
  }

  grouped(boxes, namesOf, depth) {
    const runs = [];
    for (const box of boxes) {
      const name = namesOf(box)[depth];
      if (name !== undefined && runs.at(-1)?.name === name) runs.at(-1).members.push(box);
      else runs.push({ name, members: [box] });
    }
    return runs.map(({ name, members }) => {
      if (members.length === 1) return members[0];
      const list = () => this.grouped(members, namesOf, depth + 1);
      return this.fold(`${members[0].id}/${depth}`, name, members, list);
    });
  }

  // More than can be laid out, or read, at once become numbered folds.
  shortened(boxes, parent) {
    if (boxes.length <= MOST_CHILDREN) return boxes;
    const size = Math.max(MOST_CHILDREN / 3, Math.ceil(boxes.length / MOST_CHILDREN));
    return Array.from({ length: Math.ceil(boxes.length / size) }, (_, i) => {
      const members = boxes.slice(i * size, (i + 1) * size);
      return this.fold(`${parent}#${i}`, `part ${i + 1}`, members, () => members);
    });
  }

  fold(id, label, members, list) {
    const [rows, makes, uses] = ["rows", "makes", "uses"].map((key) =>
      members.flatMap((box) => box[key]),
    );
    const isEnd = rows.length === 0;
    const note = isEnd ? plural(makes.length, "input") : plural(rows.length, "operation");
    return { id, label, note, rows, makes, uses, list, isEnd };
  }
}

// Where the user has named no scope, the functions stand in for one. A comprehension is none.
function pathOf(location) {
  const { scope = "", functions = [] } = locations[location] ?? {};
  if (scope) return scope.split("/");
  return functions.filter(
    (name, i) => !/^<\w+(comp|expr)>$/.test(name) && name !== functions[i - 1],
  );
}

// Whether a value is `other`, or lies in the regions of the operation that makes `other`.
const isPartOf = (value, other) => value === other || value.startsWith(`${other}@`);

function clipped(text) {
  return text.length > MOST_LETTERS ? `${text.slice(0, MOST_LETTERS - 1)}\u2026` : text;
}

// Give `box` a size, and each open descendant a position in its parent. Data flows to the right.
function arrange(box, tree, open) {
  const letters = Math.max(
    clipped(box.label ?? "").length + 2 * !!box.list,
    0.9 * clipped(box.note ?? "").length,
  );
  box.width = letters * BOX.letter + 2 * BOX.padding;
  box.height = BOX.height;
  box.isOpen = box === tree.root || open.has(box.id);
  if (!box.isOpen) return;

  const children = tree.children(box);
  const columns = inColumns(children);
  let left = BOX.padding;
  for (const column of columns) {
    for (const child of column) {
      arrange(child, tree, open);
      const near = child.sources.filter((source) => source.column === child.column - 1);
      const centres = (near.length ? near : child.sources).map((x) => x.y + x.height / 2);
      child.wish = centres.length ? centres.reduce((a, b) => a + b) / centres.length : 1e-3;
    }
    stack(column.sort((a, b) => a.wish - b.wish));
    for (const child of column) child.x = left;
    left += Math.max(...column.map((child) => child.width)) + BOX.stride;
  }
  const top = Math.min(...children.map((child) => child.y));
  const above = box === tree.root ? 3 * BOX.title : BOX.title; // with room for edges that bow
  for (const child of children) child.y += above - top;
  box.width = Math.max(box.width, left - BOX.stride + BOX.padding);
  box.height = Math.max(...children.map((child) => child.y + child.height)) + BOX.padding;
}

// Each box comes after its sources, and as close to its first user as it can.
function inColumns(boxes) {
  const makers = new Map(boxes.flatMap((box) => box.makes.map((value) => [value, box])));
  for (const box of boxes) {
    const sources = new Set(box.uses.map((value) => makers.get(value)));
    box.sources = [...sources].filter((source) => source && source !== box);
    box.column = Math.max(-1, ...box.sources.map((source) => source.column)) + 1;
    box.latest = Infinity;
  }
  for (const box of [...boxes].reverse()) {
    // Results that only wait for the return would all pile up before it.
    if (box.latest < Infinity) box.column = box.latest;
    for (const source of box.label === "return" ? [] : box.sources) {
      source.latest = Math.min(source.latest, box.column - 1);
    }
  }
  const columns = [];
  for (const box of boxes) (columns[box.column] ??= []).push(box);
  return columns.filter(Boolean);
}

// One below another, as near to where they wish to be as they can on average.
function stack(column) {
  let bottom = -Infinity;
  for (const box of column) {
    box.y = Math.max(box.wish - box.height / 2, bottom);
    bottom = box.y + box.height + BOX.gap;
  }
  const drift = column.reduce((sum, box) => sum + box.y + box.height / 2 - box.wish, 0);
  for (const box of column) box.y -= drift / column.length;
}
