// What the scripts of the tests use. It runs in the page, after the page's own scripts.

const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((node) => node.textContent.trim());

function having(selector, text) {
  const node = all(selector).find((node) => node.textContent.includes(text));
  if (!node) throw new Error(`no ${selector} has "${text}"`);
  return node;
}

const click = (selector, text = "") => having(selector, text).dispatchEvent(new MouseEvent("click", { bubbles: true }));
const press = (...keys) => keys.forEach((key) => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true })));
const lit = (selector) => all(selector).filter((node) => getComputedStyle(node).backgroundColor === "rgb(255, 216, 77)");
const subject = () => texts("#story .subject")[0];

function type(selector, text) {
  const input = document.querySelector(selector);
  input.focus();
  input.value = text;
  input.dispatchEvent(new Event("input"));
}

function back() {
  history.back();
  return new Promise((resolve) => addEventListener("popstate", resolve, { once: true }));
}

/** Whether the middle of an element's left edge is on the screen, with nothing over it. */
function isSeen(node) {
  const { left, top, height } = node.getBoundingClientRect();
  return node.contains(document.elementFromPoint(left + 9, top + height / 2));
}

function same(...pair) {
  const [found, expected] = pair.map((value) => JSON.stringify(value));
  if (found !== expected) throw new Error(`${found} is not ${expected}`);
}

function matches(text, pattern) {
  if (!pattern.test(text)) throw new Error(`"${text}" does not match ${pattern}`);
}

/** Runs a test, and leaves its outcome as the page's only text. */
async function run(test) {
  try {
    await test();
  } catch (error) {
    errors.push(error.stack);
  }
  document.documentElement.textContent = errors.join("; ") || "all is well";
}
