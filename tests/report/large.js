// A function of 1,250 blocks, each of which stores a new object in one of 40 slots and may exit.

function columns() {
  same(texts("main h2 small")[0], "6251 instructions");
  same(all("main *").length < 5000, true);
  while (all("#list .more").length) click("#list .more");
  same(all("#list .entry").length, 1250);
  click("#list .link", "%o1249 ");
  const [code] = all("main .code");
  same(Math.round((code.scrollTop / code.scrollHeight) * 10), 10);
}

function exits() {
  click("#story .link", "guard %ok");
  const entries = texts("#story .entries")[0].split("\n");
  same([entries.length, entries.filter((entry) => entry.startsWith("put_stack")).length], [80, 40]);
  click("#story .more", "among the exits");
  const listed = all("#list .entry").at(-1);
  same([all("#list .entry").length, listed.querySelector(".entries").textContent.split("\n")], [1250, entries]);
  same(isSeen(listed.firstChild) || isSeen(listed), true);
}

function drawing() {
  same(all("#graph g").length, 1251);
  type("#graph-search", "label_120");
  same([subject(), texts("#graph-found")], ["a_long_label_120:", ["1 of 11"]]);
  press("Enter");
  const node = having("#graph g", "a_long_label_1200");
  const [box, label] = ["rect", "text"].map((shape) => node.querySelector(shape).getBoundingClientRect());
  same([isSeen(node), node.querySelector("text").textContent, label.width < box.width], [true, "a_long_label_1200", true]);
  click("#zoom-in");
  same([isSeen(node), node.getBoundingClientRect().width > box.width * 1.2], [true, true]);
  type("#graph-search", "no such text");
  same(texts("#graph-found"), ["no match"]);
}

run(() => [columns, exits, drawing].forEach((test) => test()));
