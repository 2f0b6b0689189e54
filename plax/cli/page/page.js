// What is chosen, and how the panes follow it. data.py describes the data.

const byId = (id) => document.getElementById(id);
const { title, start, files, locations, stages, mlir } = JSON.parse(byId("data").textContent);
const LAST = stages.length - 1;

// The selection is a source line, and perhaps one row of one stage.
const state = { stage: start, line: null, origin: null, hit: -1 };
// What follows from the state, worked out once for all rows.
let view = {};

stages.forEach((stage, i) => {
  stage.rows ??= stages[i - 1].rows;
  stage.blocks ??= stages[i - 1].blocks;
  stage.removed ??= [];
  stage.next = new Map();
  stage.previous?.forEach((before, row) => stages[i - 1].next.set(before, row));
});

const lineOf = (row) => locations[row?.location]?.slice(0, 2).join(":") ?? null;
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);

function scaled(number, metric) {
  const [step, units] =
    metric === "flops" ? [1000, ["", "k", "M", "G", "T"]] : [1024, ["B", "KiB", "MiB", "GiB", "TiB"]];
  let power = 0;
  for (; number >= 999.5 && power < 4; power++) number /= step;
  return `${power ? number.toPrecision(3) : number} ${units[power]}`.trim();
}

// The same operation at another stage; if a pass has changed it, one like it from the same line.
function carried({ stage, row }, to) {
  const { op, location, type } = stages[stage].rows[row];
  for (; stage < to && row >= 0; stage++) row = stages[stage].next.get(row) ?? -1;
  for (; stage > to && row >= 0; stage--) row = stages[stage].previous[row];
  if (row >= 0 || location === undefined) return row;
  const isAlike = (x) => x.op === op && x.location === location && x.type === type;
  return stages[to].rows.findIndex(isAlike);
}

function measure() {
  const { rows } = stages[state.stage];
  const metric = byId("metric").value;
  const lines = new Map();
  for (const row of rows) {
    if (!row.regions) lines.set(lineOf(row), (lines.get(lineOf(row)) ?? 0) + (row[metric] ?? 0));
  }
  lines.delete(null);
  const most = { row: largest(rows.map((row) => row[metric] ?? 0)), line: largest([...lines.values()]) };
  view = { ...view, rows, metric, lines, most };
}

function shaded(amount, most) {
  if (!amount) return { heat: 0, figure: "" };
  return { heat: Math.min(1, Math.sqrt(amount / most)), figure: scaled(amount, view.metric) };
}

// With the very operation in a pane, the rest of its line is only related to it.
function marks(isOnLine, row, exact) {
  return { related: isOnLine, selected: exact >= 0 ? row === exact : isOnLine };
}
const onLine = (row) => state.line !== null && lineOf(row) === state.line;
const tapeMarks = (row) => marks(onLine(view.rows[row]), row, view.row);
const mlirMarks = ({ row }) => marks(onLine(stages[LAST].rows[row]), row, view.lastRow);

const source = new Listing(
  byId("source"),
  /(?<comment>#.*)|(?<word>\b(?:def|class|return|for|in|if|else|with|import|from|as|lambda)\b)/g,
  ({ key, number }) => ({
    classes: { header: !key, selected: key === state.line },
    gutter: number,
    ...shaded(view.lines.get(key), view.most.line),
  }),
  ({ key }) => key && select(key, null, source),
);

const tape = new Listing(
  byId("tape"),
  /(?<comment>  # .*)|(?<type>\b[a-z]\w*\[[\d,]*\])|(?<word>(?<= = )[a-z]\w*)/g,
  ({ stage, row, change }) => {
    const { isHeader, [view.metric]: amount } = stages[stage].rows[row];
    if (change === "removed") return { classes: { removed: true }, gutter: "\u2212" };
    const classes = { header: isHeader, added: change, ...tapeMarks(row) };
    return { classes, gutter: change ? "+" : "", ...shaded(amount, view.most.row) };
  },
  ({ stage, row }) => selectRow(stage, row, tape),
);

const stablehlo = new Listing(
  byId("mlir"),
  /(?<type>tensor<[^ ,)]*>)|(?<word>(?<=\b(?:stablehlo|chlo|sdy|func)\.)\w+)/g,
  (line) => ({ classes: mlirMarks(line), gutter: line.number }),
  ({ row }) => selectRow(LAST, row, stablehlo),
);

const graph = new Graph(
  byId("graph"),
  (rows) => {
    const reached = withRegions(rows);
    const all = reached.map(tapeMarks);
    const classes = {
      selected: all.some((x) => x.selected),
      related: all.some((x) => x.related),
      match: reached.some((row) => tape.matches(commented(view.rows[row]))),
    };
    const amount = sum(rows, (row) => view.rows[row][view.metric] ?? 0);
    return { classes, ...shaded(amount, view.most.row * (rows.length > 1 ? 2 : 1)) };
  },
  (row) => selectRow(state.stage, row, graph),
);
const listings = [source, tape, stablehlo];

function withRegions(rows) {
  const found = new Set(rows);
  for (const row of found) {
    for (const region of view.rows[row].regions ?? []) {
      const { start, end } = stages[state.stage].blocks[region];
      for (let inner = start + 1; inner <= end; inner++) found.add(inner);
    }
  }
  return [...found];
}

function commented({ text, location }) {
  if (location === undefined) return text;
  const [file, line, scope] = locations[location];
  return `${text}   # ${files[file].name.replace(" (not found)", "")}:${line}${scope && ` in ${scope}`}`;
}

function tapeLines() {
  const { rows, previous, removed } = stages[state.stage];
  const showsChanges = byId("show-changes").checked;
  const gone = new Map();
  for (const [after, row] of showsChanges ? removed : []) {
    if (!gone.has(after)) gone.set(after, []);
    const stage = state.stage - 1;
    gone.get(after).push({ text: commented(stages[stage].rows[row]), stage, row, change: "removed" });
  }
  const own = rows.flatMap((x, row) => {
    const change = showsChanges && previous?.[row] === -1 ? "added" : null;
    return [{ text: commented(x), stage: state.stage, row, change }, ...(gone.get(row) ?? [])];
  });
  return [...(gone.get(-1) ?? []), ...own];
}

function selectRow(stage, row, clicked) {
  const chosen = stages[stage].rows[row];
  select(lineOf(chosen), chosen?.uses ? { stage, row } : null, clicked);
}

function select(line, origin, clicked) {
  Object.assign(state, { line, origin });
  view.row = origin ? carried(origin, state.stage) : -1;
  view.lastRow = origin ? carried(origin, LAST) : -1;
  const { text = "", op, flops, bytes } = origin ? stages[origin.stage].rows[origin.row] : {};
  const costs = op ? `${scaled(flops, "flops")} FLOPs, ${scaled(bytes)}: ` : "";
  byId("detail").textContent = costs + text.trim();
  graph.paint();
  if (clicked !== source) source.reveal(({ key }) => key === line);
  if (clicked !== tape) tape.reveal((x) => x.stage === state.stage && tapeMarks(x.row).selected);
  if (clicked !== stablehlo) stablehlo.reveal((x) => mlirMarks(x).selected);
  if (clicked !== graph) graph.reveal();
  for (const listing of listings) listing.draw();
}

function showStage(number) {
  if (number < 0 || number > LAST) return;
  Object.assign(state, { stage: number, hit: -1, change: -1 });
  const { name, rows, blocks } = stages[number];
  [...byId("stages").children].forEach((x, i) => x.setAttribute("aria-current", i === number));
  byId("back").disabled = number === 0;
  byId("forward").disabled = number === LAST;
  byId("stage-name").textContent = number ? `after ${name}` : name;
  const total = (metric) => sum(rows.slice(0, blocks[0].end), (row) => row[metric] ?? 0);
  byId("totals").textContent =
    `${rows.filter((row) => row.op).length.toLocaleString("en")} operations, ` +
    `${scaled(total("flops"), "flops")} FLOPs, ${scaled(total("bytes"))} read and written`;
  measure();
  tape.show(tapeLines());
  graph.show(stages[number], locations);
  byId("next-change").disabled = !tape.lines.some((line) => line.change);
  tape.reveal((line) => line.change);
  select(state.line, state.origin);
  count();
}

// The start of the next run of changed lines, round and round.
function nextChange() {
  const starts = tape.lines.flatMap((x, i) => (x.change && !tape.lines[i - 1]?.change ? [i] : []));
  state.change = starts.find((i) => i > state.change) ?? starts[0];
  const { stage, row } = tape.lines[state.change];
  tape.reveal((line) => line === tape.lines[state.change]);
  selectRow(stage, row, tape);
}

function count() {
  const found = (listing) => listing.lines.filter((line) => listing.matches(line.text));
  view.hits = [tape, source, stablehlo].flatMap((x) => found(x).map((line) => [x, line]));
  const { length } = view.hits;
  const text = state.hit >= 0 ? `${state.hit + 1} of ${length}` : `${length} found`;
  byId("found").textContent = tape.query && text;
}

function search(step) {
  const query = byId("search").value.toLowerCase();
  if (query !== tape.query) state.hit = -1;
  for (const listing of listings) listing.query = query;
  count();
  const { length } = view.hits;
  if (!length) return select(state.line, state.origin, graph);
  state.hit = (Math.max(state.hit, -(step > 0)) + step + length) % length;
  count();
  const [listing, line] = view.hits[state.hit];
  listing.reveal((x) => x === line);
  if (listing === source) select(line.key ?? null, null, source);
  else selectRow(line.stage ?? LAST, line.row, listing);
}

document.title = `${title} \u00b7 plax`;
byId("title").textContent = title;
stages.forEach(({ name, previous = [], removed }, i) => {
  const added = previous.filter((row) => row === -1).length;
  const button = element("button", i && !added && !removed.length ? "idle" : "", name);
  if (added) button.append(element("span", "plus", `+${added}`));
  if (removed.length) button.append(element("span", "minus", `\u2212${removed.length}`));
  button.onclick = () => showStage(i);
  byId("stages").append(button);
});
source.show(
  files.length
    ? files.flatMap(({ name, lines }, file) => [
        { text: name },
        ...lines.map((text, i) => ({ text, number: i + 1, key: `${file}:${i + 1}` })),
      ])
    : [{ text: "No operation names a source line." }],
);
stablehlo.show(mlir.map((line, i) => ({ ...line, number: i + 1 })));

byId("back").onclick = () => showStage(state.stage - 1);
byId("forward").onclick = () => showStage(state.stage + 1);
byId("metric").onchange = byId("show-changes").onchange = () => showStage(state.stage);
byId("next-change").onclick = nextChange;
byId("fold").onclick = () => graph.foldAll();
byId("unfold").onclick = () => graph.unfold();
byId("zoom-in").onclick = () => graph.zoomTo(graph.zoom * 1.3);
byId("zoom-out").onclick = () => graph.zoomTo(graph.zoom / 1.3);
byId("fit").onclick = () => graph.fit();
byId("search").oninput = () => search(1);
byId("search").onkeydown = ({ key, shiftKey }) => key === "Enter" && search(shiftKey ? -1 : 1);
for (const button of document.querySelectorAll(".enlarge")) {
  button.onclick = () => {
    const isEnlarged = button.closest("section").classList.toggle("enlarged");
    button.textContent = isEnlarged ? "restore" : "enlarge";
  };
}
document.onkeydown = (event) => {
  if (event.target.matches("#search, select") || event.altKey || event.ctrlKey || event.metaKey) return;
  const action = {
    ArrowLeft: () => showStage(state.stage - 1),
    ArrowRight: () => showStage(state.stage + 1),
    Escape: () => select(null, null),
    "/": () => byId("search").select(),
  }[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
};

showStage(start);
source.reveal(({ key }) => view.most.line > 0 && view.lines.get(key) === view.most.line);
source.draw();
