// Each function of `fates.uir` in turn.

function open(name) {
  const chooser = document.querySelector("#functions");
  chooser.value = `@${name}`;
  chooser.dispatchEvent(new Event("change"));
}

const entry = (text) => having("#list .entry", text).textContent;

function removedAllocation() {
  open("removed");
  same(texts("#list-note"), ["2 before, 1 after"]);
  click("#list .link", "%gone");
  same(texts("#story .verdict .fate"), ["removed by scalar_replace"]);
  const pairs = all("#story .part > .change .pair:not(.found)").map((pair) => [...pair.children].map((side) => side.textContent));
  same(pairs, [
    ["%gone = new Box", "gone"],
    ["store Box.value %gone, %x", "gone"],
    ["guard %ok before 3(%gone)", "guard %ok before 3($0) where [$0 = new Box { value = %x }]"],
  ]);
  same(texts("main .selected h2")[0].startsWith("scalar_replace"), true);
  matches(entry("%kept"), /scalar_replace\/captured: .*host keep\(%kept\)$/);

  click("main .row", "store Box.value %gone");
  matches(texts("#story .verdict")[0], /goes with the allocation of its object.*%gone = new Box$/);
  click("main .row", "guard %ok");
  same(texts("#story .entries"), ["$0 = new Box { value = %x }"]);
  click("#story .more", "among the exits");
  same(texts("#list .entries"), ["$0 = new Box { value = %x }"]);
}

function copiedAllocations() {
  open("copies");
  click("#tabs button", "Allocations");
  same(texts("#list-note"), ["1 before, 2 after"]);
  same(texts("#list .fate").sort(), [
    "made by peel; moved by scalar_replace, and stays in 1 place",
    "made by scalar_replace; stays",
    "made by scalar_replace; stays",
    "moved by scalar_replace, and stays in 2 places",
  ]);
  same(all("#list .fate.removed").length, 0);
  for (const text of texts("#list .entry")) matches(text, /scalar_replace\/sunk: .*a call may keep it.*host keep/);
}

function inlinedAllocation() {
  open("caller");
  matches(entry("%made"), /made by inline; removed by scalar_replace/);
  click("#list .link", "%made");
  matches(texts("#story .event")[0], /^inlinemade it from:%box = call @make/);
}

function storesAndGuards() {
  open("checks");
  click("#tabs button", "Stores");
  matches(entry("put_stack s0 %first"), /removed by putstack_sink.*written only where other code reads it/);
  matches(entry("moved by putstack_sink"), /stays in 1 place.*store_for_reader.*host look/);
  click("#tabs button", "Guards");
  matches(entry("before 1"), /stays.*guard_relax\/guard_held.*unbox int/);
  matches(entry("before 2"), /removed by \w+.*\/guard_/);
  matches(entry("before 3"), /stays.*Nothing before it proves/);
  type("#filter", "removed");
  same(all("#list .entry").length, 1);
  type("#filter", "");
}

/** Every link of every remark picks a row, and shows it. */
function links() {
  let followed = 0;
  for (const name of texts("#functions option")) {
    open(name.slice(1));
    click("#tabs button", "Remarks");
    for (const pass of all("nav button")) {
      pass.click();
      for (let position = 0; position < all("#list .link").length; position++, followed++) {
        const link = all("#list .link")[position];
        link.click();
        same(all(`main [data-row="${view.row}"]`).some(isSeen), true);
        same(subject().split(" ")[0], link.textContent.split(" ")[0]);
        pass.click();
      }
    }
  }
  same(followed > 20, true);
}

async function goingBack() {
  open("removed");
  click("main .row", "%kept = ");
  open("checks");
  click("main .row", "host look");
  await back();
  await back();
  same([document.title, document.querySelector("#functions").value, subject()], ["unheap: removed", "@removed", "%kept = new Box"]);
}

run(async () => {
  for (const test of [removedAllocation, copiedAllocations, inlinedAllocation, storesAndGuards, links, goingBack]) await test();
});
