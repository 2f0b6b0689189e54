// What is chosen, and how the panes follow it.

// `line` is a source line. `operation` is the {stage, row} that was chosen, if one was.
const state = { stage: start, line: null, operation: null, change: -1 };
// What follows from the state, worked out once for all rows.
const view = { chosen: new Set(), emitted: new Set(), changes: [] };

const measure = () => byId("metric").value;
const currentRows = () => stages[state.stage].rows;
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);

function shaded(amount, most) {
  if (!amount) return { heat: 0, figure: "" };
  return { heat: Math.min(1, Math.sqrt(amount / most)), figure: FORMATS[measure()](amount) };
}

// Beside a chosen operation, the rest of its line is only related to it.
function marks(row, isChosen) {
  const isOnLine = row !== undefined && state.line !== null && linesOf(row).has(state.line);
  return { related: isOnLine, selected: state.operation ? isChosen : isOnLine };
}

function tapeMarks({ stage, row }) {
  const isChosen =
    stage === state.stage
      ? view.chosen.has(row)
      : stages[stage].rows === stages[state.operation?.stage]?.rows && row === state.operation.row;
  const { related, selected } = marks(stages[stage].rows[row], isChosen);
  return { related, selected: selected && (isChosen || stage === state.stage) };
}

const mlirMarks = ({ row }) => marks(stages[LAST].rows[row], view.emitted.has(row));

function rankMarks(entry) {
  return entry.line ? { selected: entry.line === state.line } : tapeMarks(entry);
}

const TAPE_SYNTAX = /(?<comment>  # .*)|(?<type>\b[a-z]\w*\[[\d,]*\])|(?<word>(?<= = )[a-z]\w*)/g;

const source = new Listing(byId("source"), {
  syntax: /(?<comment>#.*)|(?<word>\b(?:def|class|return|for|in|if|else|with|import|from|as|lambda)\b)/g,
  look: ({ line, number }) => ({
    classes: { header: !line, selected: line === state.line, related: view.callers?.has(line) },
    gutter: number,
    ...shaded(stages[state.stage].lines[line]?.[measure()], view.mostOfLine),
  }),
  onChoice: ({ line = null }, pane) => select(line, null, pane),
});

const tape = new Listing(byId("tape"), {
  syntax: TAPE_SYNTAX,
  look: (line) => {
    const row = stages[line.stage].rows[line.row];
    const classes = { ...tapeMarks(line), current: view.changes[state.change]?.includes(line) };
    if (line.change === "removed") return { classes: { ...classes, removed: true }, gutter: "\u2212" };
    return {
      classes: { ...classes, header: row.isHeader, added: line.change, unneeded: row.isNeeded === false },
      gutter: line.change ? "+" : "",
      ...shaded(amountOf(row, measure()), view.mostOfRow),
    };
  },
  onChoice: selectOperation,
});

const stablehlo = new Listing(byId("mlir"), {
  syntax: /(?<type>tensor<[^ ,)]*>)|(?<word>(?<=\b(?:stablehlo|chlo|sdy|func)\.)\w+)/g,
  look: (line) => ({ classes: mlirMarks(line), gutter: line.number }),
  onChoice: ({ row }, pane) =>
    row === undefined ? select(null, null, pane) : selectOperation({ stage: LAST, row }, pane),
});

const ranked = new Listing(byId("ranked"), {
  syntax: TAPE_SYNTAX,
  look: (entry) => ({
    classes: rankMarks(entry),
    gutter: entry.number,
    ...shaded(entry.costs[measure()], ranked.lines[0].costs[measure()]),
  }),
  onChoice: (entry, pane) => (entry.line ? select(entry.line, null, pane) : selectOperation(entry, pane)),
});

const graph = new Graph(byId("graph"), {
  look: (rows) => {
    const reached = withRegions(stages[state.stage], rows);
    const all = reached.map((row) => tapeMarks({ stage: state.stage, row }));
    const classes = {
      selected: all.some((x) => x.selected),
      related: all.some((x) => x.related),
      match: tape.query && reached.some((row) => tape.matches(commented(currentRows()[row]))),
    };
    const amount = sum(rows, (row) => amountOf(currentRows()[row], measure()));
    return { classes, ...shaded(amount, view.mostOfRow * (rows.length > 1 ? 2 : 1)) };
  },
  onChoice: (row, pane) => selectOperation({ stage: state.stage, row }, pane),
});

const panes = [source, tape, stablehlo, graph, ranked];
const search = new Search(byId("search"), byId("found"), [tape, source, stablehlo], redraw);

function redraw() {
  for (const listing of [source, tape, stablehlo, ranked]) listing.draw();
  graph.paint();
}

function selectOperation({ stage, row }, pane) {
  select(locations[stages[stage].rows[row].location]?.line ?? null, { stage, row }, pane);
}

// Choose a line or an operation. All panes go to it but the `pane` in which it was chosen.
function select(line, operation, pane) {
  Object.assign(state, { line, operation });
  view.chosen = new Set(operation ? counterparts(operation, state.stage) : []);
  const emitted = operation ? counterparts(operation, LAST) : [];
  view.emitted = new Set(emitted.map((row) => stages[LAST].rows[row].kernel ?? row));
  view.callers = operation && linesOf(stages[operation.stage].rows[operation.row]);
  byId("detail").textContent = operation ? aboutOperation(operation) : aboutLine(line);
  graph.paint(); // which tells it what to go to
  if (pane !== source) source.reveal((x) => x.line === line);
  if (pane !== tape) tape.reveal((x) => tapeMarks(x).selected);
  if (pane !== stablehlo) stablehlo.reveal((x) => mlirMarks(x).selected);
  if (pane !== graph) graph.reveal();
  if (pane !== ranked) ranked.reveal((x) => rankMarks(x).selected);
  redraw();
}

const selectAgain = () => select(state.line, state.operation);

// The costs that `amount` gives for each measure, as a phrase.
function costs(amount) {
  const time = stepSeconds ? [inSeconds(amount("seconds"))] : [];
  const work = [`${inThousands(amount("flops"))} FLOPs`, `${inBytes(amount("bytes"))} read and written`];
  return [...time, ...work].join(", ");
}

function aboutOperation({ stage, row }) {
  const chosen = stages[stage].rows[row];
  const facts = [];
  if (chosen.isNeeded) facts.push(costs((x) => amountOf(chosen, x)));
  if (chosen.isNeeded === false) facts.push("not counted, as it is unused, repeated or folded away");
  if (isBackward(chosen)) facts.push("backward pass");
  if (chosen.op && !view.chosen.size) facts.push(`not in ${stages[state.stage].name}`);
  if (chosen.op && !view.emitted.size) facts.push("not in the StableHLO");
  return [...facts, chosen.text.trim().replace(/\s+/g, " ")].join(" \u00b7 ");
}

function aboutLine(line) {
  if (line === null) return "Click a line or a box to see it in every pane. Press ? for the keys.";
  const rows = currentRows().filter((row) => row.op && linesOf(row).has(line));
  if (!rows.length) return `${lineName(line)} has no operations in ${stages[state.stage].name}.`;
  const own = costs((x) => stages[state.stage].lines[line]?.[x] ?? 0);
  return `${lineName(line)} \u00b7 ${own} \u00b7 ${plural(rows.length, "operation")}, with those that it calls`;
}

function showStage(number) {
  state.stage = number;
  const { name, totals } = stages[number];
  byId("stage-name").textContent = number ? `after ${name}` : name;
  byId("totals").textContent = [
    plural(totals.operations, "operation"),
    `${inThousands(totals.flops)} FLOPs`,
    `${inBytes(totals.bytes)} read and written`,
    `${inBytes(totals.peak_bytes)} at the peak`,
    ...(stepSeconds ? [`${inSeconds(stepSeconds)} a step`] : []),
  ].join(", ");
  showStageBar();
  showTape();
  graph.show(stages[number]);
  showMeasure();
  search.update();
}

function showTape() {
  tape.show(tapeLines(state.stage, byId("show-changes").checked));
  // A change is a run of lines that are added or removed.
  view.changes = [];
  tape.lines.forEach((line, i) => {
    if (line.change && !tape.lines[i - 1]?.change) view.changes.push([]);
    if (line.change) view.changes.at(-1).push(line);
  });
  state.change = -1;
  byId("changes").textContent = view.changes.length.toLocaleString("en");
  byId("next-change").disabled = byId("previous-change").disabled = !view.changes.length;
  tape.reveal((line) => line.change);
}

function showMeasure() {
  const { rows, lines } = stages[state.stage];
  view.mostOfRow = largest(rows.map((row) => row.own?.[measure()] ?? 0));
  view.mostOfLine = largest(Object.values(lines).map((costs) => costs[measure()] ?? 0));
  byId("ranked-by").textContent = measure() ? `by ${byId("metric").selectedOptions[0].text}` : "";
  ranked.show(ranking(state.stage, measure(), byId("ranked-unit").value));
  ranked.pane.scrollTop = 0;
  selectAgain();
  remember();
}

function stepChange(direction) {
  if (!view.changes.length) return;
  state.change = stepped(state.change, direction, view.changes.length, byId("changes"));
  tape.choose(tape.lines.indexOf(view.changes[state.change][0]));
}

// Most rewrites leave a program as it is, and are listed only on request.
function listedStages() {
  const isAlways = (i) => i <= start + 2 || i === LAST || i === state.stage;
  const isListed = ({ added, removed }, i) =>
    byId("show-idle").checked || added.length || removed.length || isAlways(i);
  return stages.flatMap((stage, i) => (isListed(stage, i) ? [i] : []));
}

function stepStage(direction) {
  const listed = listedStages();
  const next = listed[listed.indexOf(state.stage) + direction];
  if (next !== undefined) showStage(next);
}

// The bar is one stop of the Tab key, and the arrows move along it.
function showStageBar() {
  const hadFocus = byId("stages").contains(document.activeElement);
  const buttons = listedStages().map((i) => {
    const { name, added, removed } = stages[i];
    const button = element("button", i && !added.length && !removed.length ? "idle" : "", name);
    if (added.length) button.append(element("span", "plus", `+${added.length}`));
    if (removed.length) button.append(element("span", "minus", `\u2212${removed.length}`));
    button.setAttribute("aria-current", i === state.stage);
    button.tabIndex = i === state.stage ? 0 : -1;
    button.addEventListener("click", () => showStage(i));
    return button;
  });
  byId("stages").replaceChildren(...buttons);
  if (hadFocus) buttons.find((button) => button.tabIndex === 0).focus();
  byId("back").disabled = state.stage === 0;
  byId("forward").disabled = state.stage === LAST;
}

// The address holds the stage and the measure, so that going back or reloading keeps them.
function remember() {
  const hash = `#${new URLSearchParams({ stage: stages[state.stage].name, colour: measure() })}`;
  try {
    if (hash !== location.hash) history.replaceState(null, "", hash);
  } catch {
    // A page in a notebook's frame has no address of its own.
  }
}

function showRemembered() {
  const wishes = new URLSearchParams(location.hash.slice(1));
  const offered = [...byId("metric").options].map(({ value }) => value);
  byId("metric").value = offered.includes(wishes.get("colour")) ? wishes.get("colour") : offered[0];
  const stage = stages.findIndex(({ name }) => name === wishes.get("stage"));
  showStage(stage >= 0 ? stage : start);
}

function toggleEnlarged(section) {
  const isEnlarged = section.classList.toggle("enlarged");
  section.querySelector(".enlarge").textContent = isEnlarged ? "restore" : "enlarge";
  search.update();
  if (section.contains(graph.pane)) graph.viewport.readAt(pointOf(graph.foremost(graph.closed)));
  selectAgain();
}
