// The program, and the links between its stages. data.py and stage.py describe the data.

const { title, start, stepSeconds, files, locations, origins, stages, mlir } = JSON.parse(
  byId("data").textContent,
);
const LAST = stages.length - 1;

stages.forEach((stage, i) => {
  for (const part of ["totals", "lines", "rows", "blocks"]) stage[part] ??= stages[i - 1][part];
});

const amountOf = (row, measure) => (row.own?.[measure] ?? 0) + (row.inside?.[measure] ?? 0);
const isBackward = (row) => locations[row.location]?.isBackward ?? false;
// Whether most of an operation's time is its share of a kernel that runs others too.
const isEstimated = (row) => amountOf(row, "estimated_seconds") > amountOf(row, "seconds") / 2;

function commented({ text, location }) {
  return location in locations ? `${text}   # ${locations[location].comment}` : text;
}

// A source line, which is "file:number", by the name that the commands give it.
function lineName(line) {
  const [file, number] = line.split(":");
  return `${files[file].name}:${number}`;
}

function codeOf(line) {
  const [file, number] = line.split(":");
  return files[file].lines[number - 1]?.trim() ?? "";
}

// The lines that a row comes from: its own, those that have called it, and for a kernel those of
// all its operations.
function linesOf(row) {
  const all = () => [row.location, ...(row.origins ?? []).map((x) => origins[x].location)];
  const linesAt = (x) => (x in locations ? [locations[x].line, ...locations[x].callers] : []);
  return (row.lines ??= new Set(all().flatMap(linesAt)));
}

function positions(items, passes) {
  return items.flatMap((item, position) => (passes(item) ? [position] : []));
}

// The rows of the stage `to` that the row `from` has become, or has come from.
function counterparts(from, to) {
  const [own, rows] = [stages[from.stage].rows, stages[to].rows];
  if (own === rows) return [from.row];
  // Each transform traces the function anew, and only the steps of the user's program stay.
  const keyOf = Math.min(from.stage, to) < start ? (origin) => origins[origin].step : (x) => x;
  const chosen = own[from.row];
  const wanted = new Set(chosen.origins?.map(keyOf));
  const isWanted = (origin) => wanted.has(keyOf(origin));
  const isWithin = (origin) =>
    origin !== null && (isWanted(origin) || isWithin(origins[origin].outer));

  let found = positions(rows, (row) => row.origins?.some(isWanted));
  // A call that has been inlined lives on in the operations of its body.
  if (!found.length) return positions(rows, (row) => row.origins?.some(isWithin));

  // A pass may have made several operations of one. Those that are most like it stand for it.
  let twins = positions(own, (row) => row.origins?.some(isWanted));
  const traits = [isBackward, (x) => x.op, (x) => x.type];
  // Kernels share the origins of the operations that each of them computes again.
  if (chosen.op === "kernel") traits.unshift((x) => x.op === "kernel" && x.origins.join());
  for (const trait of traits) {
    const alike = found.filter((row) => trait(rows[row]) === trait(chosen));
    if (!alike.length) continue;
    found = alike;
    twins = twins.filter((row) => trait(own[row]) === trait(chosen));
  }
  return twins.length === found.length ? [found[twins.indexOf(from.row)]] : found;
}

// `rows` of a stage, with those of the regions that they run.
function withRegions(stage, rows) {
  const found = new Set(rows);
  for (const row of found) {
    for (const region of stage.rows[row].regions ?? []) {
      const { start, end } = stage.blocks[region];
      for (let inner = start + 1; inner <= end; inner++) found.add(inner);
    }
  }
  return [...found];
}

// A stage's rows as lines to show. With `showsChanges`, those that it has removed are among them.
function tapeLines(stage, showsChanges) {
  const line = (stage, row, change) => ({
    text: commented(stages[stage].rows[row]),
    stage,
    row,
    change,
  });
  const added = new Set(showsChanges ? stages[stage].added : []);
  const gone = Map.groupBy(showsChanges ? stages[stage].removed : [], ([, after]) => after);
  const goneAfter = (after) =>
    (gone.get(after) ?? []).map(([row]) => line(stage - 1, row, "removed"));
  const own = (row) => line(stage, row, added.has(row) ? "added" : null);
  return [
    ...goneAfter(-1),
    ...stages[stage].rows.flatMap((_, row) => [own(row), ...goneAfter(row)]),
  ];
}

// A stage's operations or source lines, the costliest first.
function ranking(stage, measure, unit) {
  const { rows, lines } = stages[stage];
  const ofLine = ([line, costs]) => ({ line, costs, text: `${lineName(line)}  ${codeOf(line)}` });
  const ofRow = (row, position) => {
    const where = [locations[row.location]?.comment, isBackward(row) && "backward"].filter(Boolean);
    const [name] = row.text.match(/%\d+(?=:)/) ?? [];
    const operation = [name, row.op, row.type].filter(Boolean).join(" ");
    const text = where.length ? `${operation}   # ${where.join(", ")}` : operation;
    return { stage, row: position, costs: row.own, text };
  };
  return (unit === "lines" ? Object.entries(lines).map(ofLine) : rows.map(ofRow))
    .filter(({ costs }) => costs?.[measure] > 0)
    .sort((a, b) => b.costs[measure] - a.costs[measure])
    .map((entry, i) => ({ ...entry, number: i + 1 }));
}
