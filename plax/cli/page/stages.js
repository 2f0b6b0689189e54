// Showing a stage by a measure, and going from stage to stage and from change to change.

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
  view.mostOfRanked = ranked.lines[0]?.costs[measure()];
  ranked.pane.scrollTop = 0;
  selectAgain();
  remember();
}

function stepChange(direction) {
  if (!view.changes.length) return;
  state.change = stepped(state.change, direction, view.changes.length, byId("changes"));
  const change = view.changes[state.change];
  const first = tape.lines.indexOf(change[0]);
  tape.moveTo(first, first + change.length - 1);
  tape.choose(first);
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
