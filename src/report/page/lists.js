// The panel of lists: each allocation, store, guard and count with its fate, and one pass's exits and remarks.

/**
 * An entry of a list, which is drawn only when it is shown.
 * @typedef {{ key?: string, text: string, draw: () => Child[] }} Entry
 * @typedef {{ note: string, entries: Entry[] }} List
 */

const TABS = { allocation: "Allocations", store: "Stores", guard: "Guards", count: "Counts", exit: "Exits", remark: "Remarks" };
/** What stays comes first, since a host can act on it. */
const TONE_ORDER = ["kept", "moved", "removed"];

/**
 * @param {FunctionHistory} story
 * @param {string} kind
 * @returns {List}
 */
function listFates(story, kind) {
  const [before, after] = [story.listings[0], story.listings[story.listings.length - 1]].map(
    (listing) => listing.rows.filter((row) => row.inst?.kind === kind).length,
  );
  const fates = [...story.lives.values()].filter((life) => life.kind === kind).map((life) => ({ life, ...fateOf(life) }));
  fates.sort((left, right) => TONE_ORDER.indexOf(left.tone) - TONE_ORDER.indexOf(right.tone));
  const entries = fates.map(({ life, text }) => ({
    key: life.key,
    text: [lastLine(life.row), text, ...life.remarks.map(({ remark }) => remark.code)].join(" "),
    draw: () => [link(life), drawFate(life), ...reasonsFor(story, life).map((reason) => drawReason(story, reason))],
  }));
  return { note: `${before} before, ${after} after`, entries };
}

/**
 * @param {FunctionHistory} story
 * @param {Pass} pass
 * @returns {List}
 */
function listExits(story, pass) {
  const entries = pass.after.rows.filter((row) => row.inst?.exit).map((row) => ({
    key: row.key,
    text: lastLine(row),
    draw: () => [link(/** @type {Life} */ (story.lives.get(row.key)), pass), drawExit(row)],
  }));
  return { note: `${entries.length} ${when(pass)}`, entries };
}

/**
 * @param {FunctionHistory} story
 * @param {Pass} pass
 * @returns {List}
 */
function listRemarks(story, pass) {
  const entries = pass.remarks.map((remark) => {
    const { subject } = remark;
    const life = subject === undefined ? undefined : story.lifeOf(subject);
    return {
      key: life?.key,
      text: `${life ? lastLine(life.row) : ""} ${remark.outcome} ${remark.code} ${remark.message}`,
      draw: () => [...(subject === undefined ? [] : [linkToNamed(story, subject, pass)]), drawReason(story, { remark, pass })],
    };
  });
  return { note: `${entries.length} of ${pass.name}`, entries };
}

/** @param {FunctionHistory} story */
function drawTabs(story) {
  const hasCounts = [...story.lives.values()].some((life) => life.kind === "count");
  const tabs = Object.entries(TABS).filter(([tab]) => tab !== "count" || hasCounts).map(([tab, title]) => {
    const node = button("", () => go({ tab }), title);
    node.dataset.tab = tab;
    return node;
  });
  byId("tabs").replaceChildren(...tabs);
}

/**
 * Draws the open list, as far as the picked row's entry, and scrolls to that.
 * @param {FunctionHistory} story
 * @param {Pass} pass The selected one.
 */
function drawList(story, pass) {
  const { note, entries } = view.tab === "exit" ? listExits(story, pass) : view.tab === "remark" ? listRemarks(story, pass) : listFates(story, view.tab);
  const words = inputById("filter").value.toLowerCase().split(" ");
  const shown = entries.filter((entry) => words.every((word) => entry.text.toLowerCase().includes(word)));
  const drawEntry = (/** @type {Entry} */ entry) => {
    const node = element("div", "entry", ...entry.draw());
    if (entry.key) node.dataset.entry = entry.key;
    return node;
  };
  const picked = shown.findIndex((entry) => entry.key === view.row);
  for (const tab of byId("tabs").children) tab.ariaPressed = String(tab.getAttribute("data-tab") === view.tab);
  byId("list-note").textContent = note;
  byId("list-body").replaceChildren(shown.length ? longList(shown, drawEntry, Math.max(LIST_STEP, picked + 1)) : element("p", "found", "None."));
  byId("list-body").scrollTop = 0;
  byId("list-body").querySelector(`[data-entry="${CSS.escape(view.row)}"]`)?.scrollIntoView({ block: "nearest" });
}
