// The page of `examples/particles.uir`, with a numbered value and a numbered block.

function opening() {
  const columns = all("main section");
  same([columns.length > 4, isSeen(columns[0]), isSeen(columns.at(-1))], [true, true, true]);
  for (const row of ["b7:", "%40 = unbox float %number"]) same(texts("main section:first-child .row").includes(row), true);
  same(texts("nav .idle")[0], "inline");
  click("nav button", "putstack_sink");
  same(isSeen(columns[1]), true);
  same(texts("main .doomed")[0], "put_stack s0 %start");
}

function keyboard() {
  document.querySelector("main .code").focus();
  press("ArrowDown", "ArrowDown", "ArrowDown");
  same(subject(), "put_stack s0 %start");
  press("ArrowRight");
  same(lit("main section:first-child [data-name]").map((node) => node.textContent), ["%start", "%start"]);
  press("Enter");
  same(subject(), "%start = new Vec");
  press("End");
  same(subject().startsWith("return"), true);
  press("Escape");
  same([lit("[data-name]").length, subject()], [0, undefined]);

  document.querySelector("#graph-body").focus();
  press("ArrowDown", "ArrowDown", "ArrowDown");
  same(subject(), "b7:");
  press("ArrowRight");
  same(subject(), "done:");
}

function luminance(color) {
  const [red, green, blue] = color.match(/[\d.]+/g).map((part) => part / 255).map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

function contrast(node) {
  let behind = node;
  while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
  const colors = node instanceof SVGElement
    ? [node, node.previousElementSibling].map((shape) => getComputedStyle(shape).fill)
    : [getComputedStyle(node).color, getComputedStyle(behind).backgroundColor];
  const [dark, light] = colors.map(luminance).sort((left, right) => left - right);
  return (light + 0.05) / (dark + 0.05);
}

function colors() {
  click("#list .link", "%q ");
  same(lit("[data-name]").length > 8, true);
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === Node.TEXT_NODE && child.data.trim());
  for (const scheme of ["light", "dark"]) {
    document.documentElement.style.colorScheme = scheme;
    const faint = all("body :not(script, noscript, title, option)").filter((node) => hasText(node) && contrast(node) < 4.5);
    same([scheme, faint.map((node) => node.textContent)], [scheme, []]);
  }
}

run(() => [opening, keyboard, colors].forEach((test) => test()));
