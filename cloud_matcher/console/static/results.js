// Displays API results that need more than a toast. A form selects its handler with data-result.

import { formatSentence } from "./api.js";
import { getById, createElement, showToast } from "./page.js";

const MAX_LISTED_DOORS = 5;

export function showResult(title, ...content) {
  getById("result-title").textContent = title;
  getById("result-body").replaceChildren(...content);
  getById("result").showModal();
}

function renderList(lines) {
  const list = createElement("ul");
  for (const line of lines) list.append(createElement("li", line));
  return lines.length ? list : "";
}

function showSecret(title, text, advice) {
  showResult(title, createElement("p", advice), createElement("p", text, "secret"));
}

function formatChange({ row, name, field, old, new: updated }) {
  return `${row ? `Row ${row}: ` : ""}${name}: ${field.replace("_", " ")}: ${old} \u2192 ${updated}`;
}

function renderSection(heading, lines) {
  return lines.length ? [createElement("h3", heading), renderList(lines)] : [];
}

// The button resubmits the import with the listed people in `confirm`.
function renderConfirmation(heading, label, changes, form) {
  if (!changes.length) return [];
  const button = Object.assign(createElement("button", label, "danger"), { type: "button" });
  button.onclick = () => {
    const ids = new Set(changes.map((change) => change.person_id));
    const field = Object.assign(createElement("input"), { type: "hidden", name: "confirm", value: [...ids].join("\n") });
    field.dataset.lines = "";
    form.append(field);
    getById("result").close();
    form.requestSubmit();
    field.remove();
  };
  return [...renderSection(heading, changes.map(formatChange)), button];
}

export const RESULT_HANDLERS = {
  command({ confirmed, unconfirmed, locked_down: lockedDown, pending }, form) {
    if (pending) showToast("Postgres is unavailable. This is in force, and will be logged once Postgres is back.");
    if (form.dataset.request.endsWith("/lift") && lockedDown.length) {
      const title = "Another lockdown still holds these doors";
      return showResult(title, renderList(lockedDown), renderList(unconfirmed.map((door) => `${door} has not answered`)));
    }
    const confirmedBy = confirmed.length > MAX_LISTED_DOORS ? `${confirmed.length} doors` : confirmed.join(", ");
    if (!unconfirmed.length) return showToast(`${form.dataset.success}${confirmedBy && ` Confirmed by ${confirmedBy}.`}`);
    const advice = "These doors are offline or have not answered. Do not count on them:";
    const confirmation = confirmedBy && createElement("p", `Confirmed by ${confirmedBy}.`);
    showResult("Not confirmed", createElement("p", advice), renderList(unconfirmed), confirmation);
  },

  suspension(result, form) {
    if (result.pending) RESULT_HANDLERS.command(result, form);
    else showToast(form.dataset.success);
  },

  doorFile(text, form) {
    const name = form.elements.name.value.toLowerCase().match(/[\p{L}\p{N}]+/gu)?.join("-") ?? "door";
    const href = URL.createObjectURL(new Blob([text], { type: "application/toml" }));
    Object.assign(createElement("a"), { href, download: `${name}.door` }).click();
    showResult("Its file has been downloaded", createElement("p", form.dataset.success));
  },

  recovery({ door, recovered, duplicates, damaged, unverified }) {
    const counts = [`Recovered: ${recovered}`, `Already stored: ${duplicates}`, `Damaged: ${damaged}`, `Unverified: ${unverified}`];
    showResult(`Events of ${door}`, renderList(counts));
  },

  invitation({ code }) {
    const advice = "It works once, within 24 hours, and lets them choose a new password.";
    showSecret("Give them this link", `${location.origin}/invitation#${code}`, advice);
  },

  token({ secret: text }) {
    showSecret("The new token", text, "Copy it now: it cannot be shown again.");
  },

  explanation({ opens, door, meaning, rule, advice, notes }) {
    const title = opens ? `Yes, ${door} would open` : `No: ${meaning}`;
    showResult(title, renderList([rule, ...notes, advice].filter(Boolean).map(formatSentence)));
  },

  verification({ intact, entries, problems, gaps }) {
    const count = createElement("p", `${entries.toLocaleString()} entries were checked.`);
    const intactTitle = gaps.length ? "The log is intact, apart from restores" : "The log is intact";
    showResult(intact ? intactTitle : "The log is NOT intact", count, renderList([...problems, ...gaps]));
  },

  import({ dry_run: isDryRun, rows, changes, unconfirmed, rejections, notes }, form) {
    const counts = ["added", "changed", "unchanged", "rejected"].map(
      (outcome) => `${rows.filter((row) => row.outcome === outcome).length} ${outcome}`,
    );
    const reasons = rejections.map(({ row, name, photo, reason }) =>
      [row && `Row ${row}`, name, photo, reason].filter(Boolean).join(": "),
    );
    const missing = unconfirmed.filter((change) => change.row === null);
    const restorations = unconfirmed.filter((change) => change.row !== null);
    showResult(
      isDryRun ? "Checked. Nothing has been changed" : "Imported",
      createElement("p", `${counts.join(", ")}.`),
      ...renderConfirmation("Missing from the list, and not yet suspended", "Suspend these people", missing, form),
      ...renderConfirmation("Access that had ended, and was not restored", "Restore their access", restorations, form),
      ...renderSection("Changes", changes.map(formatChange)),
      ...renderSection("Rejected", reasons),
      renderList(notes),
    );
  },
};
