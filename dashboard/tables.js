// Shows a table that tables.py wrote, and reports which of its `data-act` elements was chosen.
export default function ({ parentElement, data, setTriggerValue }) {
  const box = parentElement.querySelector(".listing") ?? document.createElement("div");
  const find = (selector) => box.querySelector(selector);
  box.className = "listing";
  box.onclick = ({ target, detail }) => {
    const act = target.closest("[data-act]")?.dataset.act;
    // A drag selects a name to copy, and so does a double click.
    const selecting = detail > 1 || (detail && getSelection().containsNode(target, true) && !getSelection().isCollapsed);
    if (act && !(selecting && act.startsWith("row"))) setTriggerValue("act", act);
  };
  box.onkeydown = (event) => {
    const row = event.target;
    if (row.tagName !== "TR") return;
    if (event.key === "Enter") row.click();
    else if (event.key === "ArrowDown") row.nextElementSibling?.focus();
    else if (event.key === "ArrowUp") row.previousElementSibling?.focus();
    else return;
    event.preventDefault();
  };
  if (box.written === data.html) return;

  const top = box.rowsShown === data.rows ? find(".rows").scrollTop : 0;
  const focused = box.contains(document.activeElement) && document.activeElement.dataset.act;
  Object.assign(box, { innerHTML: data.html, written: data.html, rowsShown: data.rows });
  if (!box.parentNode) parentElement.append(box);
  if (focused) find(`[data-act="${focused}"]`)?.focus({ preventScroll: true });
  const rows = find(".rows");
  rows.scrollTop = top;
  const chosen = data.follow && find("[aria-selected]");
  if (chosen) {
    // Not `scrollIntoView`, which would move the page as well.
    const above = chosen.offsetTop - find("thead").offsetHeight;
    const below = chosen.offsetTop + chosen.offsetHeight - rows.clientHeight;
    if (top > above + 1 || top < below - 1) rows.scrollTop = (above + below) / 2;
  }
}
