// The panel that tells what happened to the picked instruction or block, and why.

/** How many rows of an excerpt are drawn before the reader asks for more. */
const EXCERPT_ROWS = 24;

/** @param {string} text In it, what stands between backticks is code. */
const prose = (text) => text.split("`").map((piece, index) => (index % 2 ? element("code", "", piece) : piece));

/** @param {Life} life */
function drawFate(life) {
  const { tone, text } = fateOf(life);
  return element("b", `fate ${tone}`, life.born.position > 0 ? `made by ${life.born.name}; ${text}` : text);
}

/**
 * A link to what a remark names. An instruction that was never in a column, and was made from none, cannot have one.
 * @param {FunctionHistory} story
 * @param {number} id
 * @param {Pass} pass
 */
function linkToNamed(story, id, pass) {
  const life = story.lifeOf(id);
  return life ? link(life, pass) : element("span", "found", `an instruction that ${pass.name} made and removed again`);
}

/**
 * @param {FunctionHistory} story
 * @param {Reason} reason
 */
function drawReason(story, reason) {
  if ("sentence" in reason) {
    const cause = reason.cause ? [element("div", "step", link(reason.cause, reason.pass))] : [];
    return element("div", "reason", ...prose(reason.sentence), ...cause);
  }
  const { remark, pass } = reason;
  const steps = remark.path.map((id) => element("div", "step", linkToNamed(story, id, pass)));
  return element("div", "reason", element("span", remark.outcome, `${pass.name}/${remark.code}`), ": ", ...prose(remark.message), ...steps);
}

/** @param {Row} row */
function drawExit(row) {
  const entries = exitEntries(row);
  return entries.length ? withNames(element("pre", "entries"), entries.join("\n")) : element("div", "found", "Only its frames.");
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
const part = (title, ...children) => element("div", "part", element("h3", "", title), ...children);

/**
 * Some rows as a pass got them, beside what it left of each and made from each.
 * @param {FunctionHistory} story
 * @param {Row[]} rows
 * @param {Pass} pass
 */
function drawChange(story, rows, pass) {
  /** @type {(row: Row, className: string) => HTMLElement} */
  const line = (row, className) => {
    const node = button(`link ${className}`, () => go({ row: row.key, name: "", pass: pass.position }), withNames(element("code", ""), lastLine(row)));
    node.title = lastLine(row);
    return node;
  };
  const pair = (/** @type {Row} */ row) => {
    const made = story.lives.get(row.key)?.made.filter((life) => life.born === pass) ?? [];
    const after = [row.key, ...made.map((life) => life.key)].flatMap((key) => pass.after.byKey.get(key) ?? []);
    const results = after.length ? longList(after, (now) => line(now, now.mark ?? ""), EXCERPT_ROWS) : element("div", "found", "gone");
    return element("div", "pair", line(row, pass.after.byKey.has(row.key) ? "" : "doomed"), results);
  };
  const titles = element("div", "pair found", element("div", "", "before"), element("div", "", "after"));
  return element("div", "change", titles, longList(rows, pair, EXCERPT_ROWS));
}

/**
 * The instruction and its uses, across the pass that removed it, or else as they are in the end.
 * @param {FunctionHistory} story
 * @param {Life} life
 */
function drawUses(story, life) {
  const listing = life.ended?.before ?? story.listings[story.listings.length - 1];
  const { uses } = usesOf(listing, life.row);
  if (life.ended) return [part(`${uses.length ? "It and its uses" : "It"}, across ${life.ended.name}`, drawChange(story, [life.row, ...uses], life.ended))];
  const lives = uses.flatMap((row) => story.lives.get(row.key) ?? []);
  return lives.length ? [part("Its uses in the result", longList(lives, (use) => link(use), EXCERPT_ROWS))] : [];
}

/**
 * What one pass did to it or said of it.
 * @param {FunctionHistory} story
 * @param {Life} life
 * @param {Pass} pass
 */
function drawEvents(story, life, pass) {
  const [before, after] = [pass.before, pass.after].map((listing) => listing.byKey.get(life.key));
  const events = [];
  if (pass === life.born && pass.position > 0) {
    events.push(element("div", "", life.madeFrom ? "made it from:" : "made it."));
    if (life.madeFrom) events.push(element("div", "step", link(life.madeFrom, pass)));
  }
  if (before && after && pass !== life.ended && before.text !== after.text) events.push(drawChange(story, [before], pass));
  events.push(...life.remarks.filter((said) => said.pass === pass).map((said) => drawReason(story, said)));
  const heirs = life.heirs.filter((heir) => heir.born === pass);
  if (heirs.length) events.push(element("div", "", pass === life.ended ? "put these in its place:" : "copied it:"));
  if (heirs.length) events.push(longList(heirs, (heir) => element("div", "step", link(heir), drawFate(heir)), EXCERPT_ROWS));
  const blamed = life.blamed.filter((said) => said.pass === pass && said.remark.subject !== life.row.inst?.id);
  const drawBlame = (/** @type {Said} */ { remark }) => {
    const subject = remark.subject === undefined ? [] : [element("div", "step", linkToNamed(story, remark.subject, pass))];
    return element("div", "reason", "named it as the cause of ", element("span", remark.outcome, remark.code), ": ", ...prose(remark.message), ...subject);
  };
  if (blamed.length) events.push(longList(blamed, drawBlame, EXCERPT_ROWS));
  if (pass === life.ended && !heirs.length) events.push(element("div", "", after ? "made it an instruction of another kind." : "took it out."));
  if (!events.length) return [];
  return [element("div", "event", button("pass", () => go({ pass: pass.position }), pass.name), element("div", "", ...events))];
}

/**
 * @param {FunctionHistory} story
 * @param {Listing} listing
 * @param {BlockRecord} block
 */
function drawNeighbours(story, listing, block) {
  const sources = listing.blocks.filter((other) => other.targets.includes(block.id)).map((other) => other.id);
  /** @type {(title: string, ids: number[]) => HTMLElement[]} */
  const group = (title, ids) => {
    const lives = [...new Set(ids)].flatMap((id) => story.lives.get(`b${id}`) ?? []);
    return lives.length ? [part(title, longList(lives, (life) => link(life, story.passes[listing.pass]), EXCERPT_ROWS))] : [];
  };
  return [...group("Comes from", sources), ...group("Goes to", block.targets)];
}

/**
 * @param {FunctionHistory} story
 * @param {Pass} pass The selected one.
 */
function drawStory(story, pass) {
  const life = story.lives.get(view.row);
  const body = byId("story-body");
  body.scrollTop = 0;
  if (!life) return body.replaceChildren(element("p", "found", "Pick a line of code, an entry of a list or a block of the graph, to see what happened to it and why."));
  const listing = [pass.after, pass.before].find((it) => it.byKey.has(life.key)) ?? life.ended?.before ?? life.born.after;
  const row = listing.byKey.get(life.key) ?? life.row;
  const reasons = row.inst ? reasonsFor(story, life).map((reason) => drawReason(story, reason)) : [];
  const parts = [element("div", "part verdict", withNames(element("pre", "subject"), lastLine(row)), drawFate(life), ...reasons)];
  if (row.inst?.exit) {
    const open = button("more", () => go({ tab: "exit", pass: listing.pass }), "Show it among the exits");
    parts.push(part(`What its exit rebuilds ${when(story.passes[listing.pass])}`, drawExit(row), open));
  }
  parts.push(...(row.inst ? drawUses(story, life) : drawNeighbours(story, listing, row.block)));
  const events = story.passes.flatMap((each) => drawEvents(story, life, each));
  if (events.length) parts.push(part("Pass by pass", ...events));
  body.replaceChildren(...parts);
}

/** @param {Pass} pass */
const when = (pass) => (pass.position === 0 && pass.name === "input" ? "at the start" : `after ${pass.name}`);
