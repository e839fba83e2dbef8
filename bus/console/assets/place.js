// This file keeps the operator's place on the page: across a redraw, and across Back.

let usingKeyboard = false;
addEventListener("keydown", () => (usingKeyboard = true), true);
addEventListener("pointermove", () => (usingKeyboard = false), true);
addEventListener("pointerdown", () => (usingKeyboard = false), true);

// The first half of a double click may open or close something, and the second must not act on what then lies there.
let firstClicked;
addEventListener("click", (e) => {
  if (e.detail < 2) {
    firstClicked = e.target;
  } else if (e.target !== firstClicked) {
    e.preventDefault();
    e.stopPropagation();
  }
}, true);

const top = (element) => element.getBoundingClientRect().top;

// An element and its ancestors inside main, the innermost first.
const lineage = (element) => (element?.matches("main *") ? [element, ...lineage(element.parentElement)] : []);

const inSight = (element) => element && top(element) < innerHeight && element.getBoundingClientRect().bottom > 0;

// The focus may have been scrolled out of sight, and so may what was last tapped, which still counts as hovered.
function elementInUse() {
  const focused = usingKeyboard && document.querySelector("main :focus");
  const hovered = [...document.querySelectorAll("main :hover")].at(-1);
  const pending = document.querySelector("main button[aria-busy=true]");
  return [focused, hovered, pending].find(inSight);
}

// Space above the content, for when what is above the pointer shrinks and the page cannot scroll up any further.
let slack = 0;

// Scrolls to y, even if that is beyond either end of the page.
function scrollBeyond(y) {
  slack = Math.max(0, -y);
  document.body.style.setProperty("--slack", `${slack}px`);
  document.body.style.minHeight = y > 0 ? `${y + innerHeight}px` : "";
  scrollTo(0, Math.max(0, y));
}

function focusInPlace(element) {
  if (!element) return;
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

// Redraws so that what is under the pointer or has the focus stays where it is on the screen.
// The browser's own scroll anchoring holds the top of the window instead, and not at the top of the page.
export function keepPlace(redraw) {
  const anchors = lineage(elementInUse()).map((element) => ({ element, before: top(element) }));
  const focused = lineage(document.activeElement);
  redraw();
  if (focused[0]?.isConnected === false) focusInPlace(focused.find((e) => e.isConnected) ?? document.querySelector("main"));
  const anchor = anchors.find(({ element }) => element.isConnected);
  const drift = anchor ? top(anchor.element) - anchor.before : 0;
  if (Math.abs(drift) >= 1) scrollBeyond(scrollY + drift - slack);
  else if (!anchor && slack > 0) scrollBeyond(scrollY);
}

const linksTo = (href) => [...document.querySelectorAll("main a")].filter((a) => a.getAttribute("href") === href);

export function savePlace() {
  const href = document.activeElement.getAttribute("href");
  return { y: scrollY - slack, href, nth: linksTo(href).indexOf(document.activeElement) };
}

// Without a saved place, it goes to the top of the page.
export function restorePlace({ y = 0, href, nth } = {}) {
  scrollBeyond(Math.max(0, y));
  const link = linksTo(href)[nth];
  if (link) focusInPlace(link);
  else if (document.activeElement.matches("body, main a")) focusInPlace(document.querySelector("main"));
}
