"use strict";
// The page is whole without this script. It only hides, reorders and opens what is there, and writes no markup.
// The address holds all that a reader chose: #TARGET?show=GROUP&search=WORDS&sort=COLUMN&order=up&theme=dark

const folds = [...document.querySelectorAll(".fold")];
const filters = [...document.querySelectorAll("[data-group]")];
const headings = [...document.querySelectorAll(".headings button")];
const search = document.getElementById("search");
const theme = document.getElementById("theme");
const actions = new Map();
let target, choices, sortedBy = "null null";

function actionsOf(fold) {
  if (!actions.has(fold)) actions.set(fold, [...fold.querySelectorAll(".did")].map((part) => part.textContent).join("\n").toLowerCase());
  return actions.get(fold);
}

function filter() {
  const group = choices.get("show") ?? "";
  const words = (choices.get("search") ?? "").trim().toLowerCase();
  for (const button of filters) button.ariaPressed = button.dataset.group === group;
  // A fold's own name wins, since "7" is somewhere in every fold.
  const names = (fold) => [fold.dataset.fold, fold.dataset.condition, fold.querySelector("b").textContent];
  const named = new Set(folds.filter((fold) => names(fold).some((name) => name?.toLowerCase() === words)));
  const matches = (fold) => (named.size ? named.has(fold) : names(fold)[2].toLowerCase().includes(words) || actionsOf(fold).includes(words));
  for (const fold of folds) fold.hidden = !(fold.dataset.groups.includes(group) && (!words || matches(fold)));
  document.getElementById("none").hidden = folds.some((fold) => !fold.hidden);
}

function sort() {
  const wanted = `${choices.get("sort")} ${choices.get("order")}`;
  if (wanted === sortedBy) return;
  sortedBy = wanted;
  const heading = headings[choices.get("sort")];
  const direction = heading && choices.get("order") !== "up" ? -1 : 1;
  for (const other of headings) delete other.dataset.order;
  if (heading) heading.dataset.order = direction > 0 ? "up" : "down";
  const column = Math.max(0, headings.indexOf(heading));
  const ranked = folds.map((fold) => [Number(fold.firstElementChild.children[column].dataset.rank), fold]);
  ranked.sort(([a], [b]) => direction * ((a > b) - (a < b)));
  for (const [, fold] of ranked) document.getElementById("folds").append(fold);
}

function show() {
  document.documentElement.dataset.theme = choices.get("theme") ?? "";
  search.value = choices.get("search") ?? "";
  filter();
  sort();
}

function address() {
  const query = choices.toString();
  return `#${target}${query && "?"}${query}`;
}

function choose(changes) {
  for (const [name, value] of Object.entries(changes)) value ? choices.set(name, value) : choices.delete(name);
  show();
  if (document.getElementById(target)?.closest(".fold")?.hidden) target = "";
  history.replaceState(null, "", address());
}

function reveal() {
  const place = document.getElementById(target);
  const fold = place?.closest(".fold");
  if (!fold) return;
  if (fold.hidden) choose({ show: "", search: "" });
  fold.open = place.open = true;
  fold.scrollIntoView();
  place.scrollIntoView({ block: "nearest" });
}

function followAddress() {
  const [, name, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  [target, choices] = [name, new URLSearchParams(query)];
  show();
  reveal();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  const opened = event.target.closest("summary")?.parentElement;
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    target = link.getAttribute("href").slice(1);
    history.pushState(null, "", address()); // before any scrolling, so that Back returns to this spot
    reveal();
  } else if (opened?.id && (!opened.open || opened.contains(document.getElementById(target)))) {
    target = opened.open ? (opened.parentElement.closest(".fold")?.id ?? "") : opened.id;
    history.replaceState(null, "", address());
  }
});
for (const button of filters) button.addEventListener("click", () => choose({ show: button.dataset.group }));
for (const [column, heading] of headings.entries())
  heading.addEventListener("click", () => choose({ sort: String(column), order: heading.dataset.order === "down" ? "up" : "" }));
search.addEventListener("input", () => choose({ search: search.value }));
theme.addEventListener("click", () => {
  const isDark = choices.has("theme") ? choices.get("theme") === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  choose({ theme: isDark ? "light" : "dark" });
});
addEventListener("popstate", followAddress);

theme.hidden = document.getElementById("controls").hidden = false;
followAddress();
