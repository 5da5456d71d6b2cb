// Says what became of an instruction, and why.

/**
 * A remark, or the page's own sentence with the instruction that it points to.
 * @typedef {Said | { sentence: string, cause?: Life, pass?: Pass }} Reason
 */

/** What is true of an instruction that stays, when no pass has said more. */
const STAYS = {
  allocation: "No pass has seen through all its uses.",
  store: "What it stores may be read, and no pass has found that a later store hides it.",
  guard: "Nothing before it proves that it passes.",
  count: "The value gains or loses an owner here, and no opposite change cancels that.",
  exit: "This path always leaves compiled code.",
};

/** The subject of these passes' remarks only marks a place, such as a loop, so they do not say why it stays. */
const SPEAK_OF_PLACES = ["peel", "unroll", "merge_loops", "another_round", "insert_counts"];

/**
 * Whether the pass that removed an allocation has said that it is still made elsewhere. Where several
 * allocations merge, only one of them has the materialization as its heir.
 * @param {Life} life
 */
const isSunk = (life) =>
  life.kind === "allocation" && life.remarks.some(({ remark, pass }) => pass === life.ended && remark.path.length > 0);

/**
 * The last pass to remove any part of a family of which nothing is left.
 * @param {Life} life
 */
function lastRemover(life) {
  const family = [life];
  for (const member of family) member.heirs.forEach((heir) => family.push(heir));
  return family.map((member) => member.ended ?? member.born).reduce((last, pass) => (pass.position > last.position ? pass : last));
}

/**
 * @param {Life} life
 * @returns {{ tone: "kept" | "moved" | "removed", text: string }}
 */
function fateOf(life) {
  const { ended, survivors } = life;
  const copies = (/** @type {number} */ number) => (number === 1 ? "1 copy stays" : `${number} copies stay`);
  if (!ended) return { tone: "kept", text: survivors > 1 ? `stays, and ${copies(survivors - 1)}` : "stays" };
  const isMoved = life.heirs.some((heir) => heir.born === ended);
  if (life.kind === "guard" && life.heirs.some((heir) => heir.born === ended && heir.kind === "exit")) {
    const later = survivors ? "" : `, which ${lastRemover(life).name} removed`;
    return { tone: survivors ? "moved" : "removed", text: `given an exit block by ${ended.name}${later}` };
  }
  if (isMoved && !survivors) return { tone: "removed", text: `moved by ${ended.name}, then removed by ${lastRemover(life).name}` };
  if (isMoved) {
    const isCheaper = life.remarks.some(({ remark, pass }) => pass === ended && remark.outcome === "done");
    return { tone: isCheaper ? "moved" : "kept", text: `moved by ${ended.name}, and stays in ${count(survivors, "place")}` };
  }
  if (isSunk(life)) return { tone: "moved", text: `merged with another by ${ended.name}, and made where it is needed` };
  if (survivors) return { tone: "moved", text: `removed by ${ended.name}, but ${copies(survivors)}` };
  return { tone: "removed", text: `removed by ${ended.name}` };
}

/**
 * The remarks of the last pass that has any among these.
 * @param {Said[]} remarks
 */
const latest = (remarks) => remarks.filter(({ pass }) => pass === remarks[remarks.length - 1].pass);

/**
 * The allocation that an instruction's first argument names.
 * @param {FunctionHistory} story
 * @param {Listing} listing
 * @param {Row} access
 */
function ownerOf(story, listing, access) {
  let row = definitionOf(listing, operandsOf(access).args[0]);
  while (row?.inst?.renames && row.inst.kind !== "allocation") row = definitionOf(listing, operandsOf(row).args[0]);
  return row?.inst?.kind === "allocation" ? story.lives.get(row.key) : undefined;
}

/**
 * @param {FunctionHistory} story
 * @param {Life} life
 * @param {Pass} pass The one that removed it.
 * @returns {Reason[]}
 */
function whyRemoved(story, life, pass) {
  const saidOf = (/** @type {Life | undefined} */ other) => other?.remarks.filter((said) => said.pass === pass) ?? [];
  if (saidOf(life).length) return saidOf(life);
  const heir = life.heirs.find((heir) => heir.born === pass && heir.survivors) ?? life.heirs.find((heir) => heir.born === pass);
  if (heir) return reasonsFor(story, heir);
  const owner = ownerOf(story, pass.before, life.row);
  if (owner?.ended === pass && saidOf(owner).length) {
    return [{ sentence: `It goes with the allocation of its object, which ${pass.name} has taken apart:`, cause: owner, pass }];
  }
  const isGone = (/** @type {Pooled} */ inst) => !pass.after.byKey.has(`i${/** @type {InstRecord} */ (record.pool[inst]).id}`);
  const { block } = life.row;
  if (!pass.after.byKey.has(`b${block.id}`) && block.insts.every(isGone)) {
    return [{ sentence: `${pass.name} left nothing of the block \`${block.label}\`: no path leads there any more.` }];
  }
  if (pass.name === "putstack_sink" && life.kind === "store") {
    return [{ sentence: "Loads of the slot take the value directly, and exits store it themselves. The slot is written only where other code reads it." }];
  }
  const general = pass.remarks.filter((remark) => remark.subject === undefined && remark.outcome === "done");
  return [{ sentence: `${pass.name} ${pass.description}.` }, ...general.map((remark) => ({ remark, pass }))];
}

/**
 * The first use of an allocation that is more than filling it in.
 * @param {FunctionHistory} story
 * @param {Life} life
 */
function firstNeed(story, life) {
  const { uses, names } = usesOf(story.listings[story.listings.length - 1], life.row);
  const fills = (/** @type {Row} */ row) => !lastLine(row).startsWith("put_stack") && row.inst?.kind === "store" && names.has(operandsOf(row).args[0]);
  const need = uses.find((row) => !row.inst?.renames && !fills(row));
  return need && story.lives.get(need.key);
}

/**
 * @param {FunctionHistory} story
 * @param {Life} life
 * @returns {Reason[]}
 */
function whyKept(story, life) {
  const explains = (/** @type {Said} */ { remark, pass }) =>
    (remark.outcome !== "done" || remark.path.length > 0) && !(life.kind && SPEAK_OF_PLACES.includes(pass.name));
  if (life.remarks.some(explains)) return latest(life.remarks.filter(explains));
  if (!life.kind) return [];
  /** @type {Reason[]} */
  const reasons = [];
  // A copy stays for the reason that was given for its original.
  for (let heir = life; !reasons.length && heir.madeFrom?.heirs.includes(heir); heir = heir.madeFrom) {
    const isEarlier = (/** @type {Said} */ said) => said.pass.position <= heir.born.position;
    reasons.push(...latest(heir.madeFrom.remarks.filter(explains).filter(isEarlier)));
  }
  if (life.kind === "count") reasons.push(...(life.madeFrom?.remarks.filter((said) => said.pass === life.born) ?? []));
  if (!reasons.length) {
    reasons.push({ sentence: STAYS[life.kind] });
    const stopped = story.passes.flatMap((pass) => pass.remarks.filter((remark) => remark.code === "over_budget").map((remark) => ({ remark, pass })));
    reasons.push(...stopped);
  }
  const { madeFrom, born } = life;
  const need = life.kind === "allocation" && firstNeed(story, life);
  const isNamed = reasons.some((reason) => need && "remark" in reason && reason.remark.path.includes(need.row.inst?.id ?? -1));
  if (need && !isNamed) reasons.push({ sentence: "Here it is first needed by:", cause: need });
  if (madeFrom && !madeFrom.heirs.includes(life)) reasons.push({ sentence: `${born.name} made it for:`, cause: madeFrom });
  return reasons;
}

/**
 * @param {FunctionHistory} story
 * @param {Life} life
 * @returns {Reason[]}
 */
function reasonsFor(story, life) {
  return life.ended ? whyRemoved(story, life, life.ended) : whyKept(story, life);
}
