"use strict";
// The page is whole without this script. It only hides, reorders and opens what is there, and writes no markup.

const folds = [...document.querySelectorAll(".fold")];
const filters = [...document.querySelectorAll("[data-group]")];
const headings = [...document.querySelectorAll(".headings button")];
const search = document.getElementById("search");
const theme = document.getElementById("theme");
const texts = new Map();

function textOf(fold) {
  if (!texts.has(fold)) texts.set(fold, fold.textContent.toLowerCase());
  return texts.get(fold);
}

function filterBy(chosen) {
  for (const button of filters) button.ariaPressed = button === chosen;
  const { group } = chosen.dataset;
  const words = search.value.trim().toLowerCase();
  // A fold's own name wins, since "7" is somewhere in every fold.
  const named = folds.filter((fold) => fold.querySelector("b").textContent.toLowerCase() === words);
  for (const fold of folds) {
    const found = named.length ? named.includes(fold) : !words || textOf(fold).includes(words);
    fold.hidden = !(found && fold.dataset.groups.includes(group));
  }
  document.getElementById("none").hidden = folds.some((fold) => !fold.hidden);
}

function sortBy(heading) {
  const column = headings.indexOf(heading);
  const direction = heading.dataset.order === "down" ? 1 : -1;
  for (const other of headings) delete other.dataset.order;
  heading.dataset.order = direction > 0 ? "up" : "down";
  const ranked = folds.map((fold) => [Number(fold.firstElementChild.children[column].dataset.rank), fold]);
  ranked.sort(([a], [b]) => direction * ((a > b) - (a < b)));
  const list = document.getElementById("folds");
  for (const [, fold] of ranked) list.append(fold);
}

function reveal(hash) {
  const fold = folds.find((fold) => `#${fold.id}` === hash);
  if (!fold) return;
  if (fold.hidden) {
    search.value = "";
    filterBy(filters[0]);
  }
  fold.open = true;
  fold.querySelector(".finding")?.setAttribute("open", "");
  fold.scrollIntoView();
}

for (const button of filters) button.addEventListener("click", () => filterBy(button));
for (const heading of headings) heading.addEventListener("click", () => sortBy(heading));
search.addEventListener("input", () => filterBy(filters.find((button) => button.ariaPressed === "true")));
document.addEventListener("click", (event) => reveal(event.target.closest("a")?.getAttribute("href")));
addEventListener("hashchange", () => reveal(location.hash));
theme.addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = isDark ? "light" : "dark";
});

theme.hidden = document.getElementById("controls").hidden = false;
reveal(location.hash);
