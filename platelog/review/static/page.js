// Requests, questions and keyboard shortcuts. The scripts share their global names: a module could not import another,
// because every URL needs the token. Users' text reaches a page only as the server escaped it, or as `textContent`.
const STATUS_CONFLICT = 409;
const STATUS_NEEDS_CONFIRMATION = 422;

const findElement = (selector, root = document) => root.querySelector(selector);
const findElements = (selector, root = document) => [...root.querySelectorAll(selector)];
const hasModifierKey = (event) => event.metaKey || event.ctrlKey !== event.altKey; // AltGr, which types [, is both.
const parseHtml = (html) => new DOMParser().parseFromString(html, "text/html");

/** What a page may replace. `shortcuts` has the handlers of the keys that have no button. */
const pageHooks = { refresh: () => new Promise(() => location.reload()), hasUnsavedEdits: () => false, shortcuts: {} };

class RequestError extends Error {
  constructor(message, status, version) {
    super(message);
    Object.assign(this, { status, version });
  }
}

function addParameters(url, parameters) {
  const extended = new URL(url, location.href);
  for (const [name, value] of Object.entries(parameters)) extended.searchParams.set(name, value);
  return extended.href;
}

/** Returns the text of a GET or, with a `body`, the JSON of a POST. Throws RequestError. */
async function sendRequest(url, body) {
  const response = await fetch(url, body && { method: "POST", body: JSON.stringify(body) }).catch(() => {
    throw new RequestError("The app does not answer. Is `platelog review` still running?");
  });
  const isJson = response.headers.get("Content-Type") === "application/json";
  const content = await (isJson ? response.json() : response.text());
  if (response.ok) return content;
  const message = content.error ?? findElement("main p", parseHtml(content))?.textContent ?? response.statusText;
  throw new RequestError(message, response.status, content.version);
}

/** Returns whether the reviewer answers `question` with yes. */
function askQuestion(question) {
  const dialog = findElement("#question");
  findElement("p", dialog).textContent = question;
  pendingKeys.length = 0; // A key that was typed before the question appeared is no answer.
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/** Posts `body`, and asks the reviewer if the server needs a confirmation. Returns null if they cancel. */
async function postConfirmed(url, body = {}) {
  try {
    return await sendRequest(url, body);
  } catch (error) {
    if (error.status !== STATUS_NEEDS_CONFIRMATION) throw error;
    return (await askQuestion(error.message)) ? sendRequest(addParameters(url, { confirmed: 1 }), body) : null;
  }
}

/** Opens `url`. The promise never settles, so that nothing more is sent while the page loads. */
function openUrl(url) {
  return new Promise(() => location.assign(url));
}

/** Posts an edit, and shows the next page or this one as it is now. */
async function postEdit(url, body) {
  try {
    const reply = await postConfirmed(url, body);
    if (reply) await (reply.next ? openUrl(reply.next) : pageHooks.refresh());
  } catch (error) {
    if (error.status === STATUS_CONFLICT && findElement("#strip")) await pageHooks.refresh();
    throw error;
  }
}

function showMessage(message) {
  const notice = findElement("#error");
  (findElement("#editor[open]") ?? findElement("main")).insertBefore(notice, findElement("#editor[open] > *") ?? findElement("#notices").nextSibling);
  notice.hidden = !message;
  notice.textContent = message;
  if (message) notice.scrollIntoView({ block: "nearest" });
  dispatchEvent(new Event("resize"));
}

// A reviewer types faster than the server answers, so keys wait while a task runs.
const pendingKeys = [];
let isBusy = false;

/** Runs the asynchronous `task` unless another is running, shows its error, and then replays the keys typed meanwhile. */
async function runTask(task, errorPrefix = "Not saved. ") {
  if (isBusy) return;
  isBusy = true;
  document.body.ariaBusy = "true";
  try {
    showMessage("");
    await task();
  } catch (error) {
    pendingKeys.length = 0;
    if (!(error instanceof RequestError)) throw error;
    showMessage(errorPrefix + error.message);
  } finally {
    isBusy = false;
    document.body.ariaBusy = "false";
  }
  while (pendingKeys.length && !isBusy) replayKey(pendingKeys.shift());
}

/** Dispatches a key again, and does what the browser would: a synthetic event has no default action. */
function replayKey({ key, shiftKey }) {
  const target = document.activeElement;
  if (!target.dispatchEvent(new KeyboardEvent("keydown", { key, shiftKey, bubbles: true, cancelable: true }))) return;
  if (key === "Tab") focusNextField(target, shiftKey ? -1 : 1);
  else if (key === "Enter") target.form?.requestSubmit();
  else if (key === "Backspace") document.execCommand("delete");
  else if (key.length === 1) document.execCommand("insertText", false, key);
}

function focusNextField(field, step = 1) {
  const fields = [...(field.form?.elements ?? [])].filter((element) => element.tabIndex >= 0 && element.checkVisibility());
  const nextField = fields[fields.indexOf(field) + step];
  nextField?.focus();
  nextField?.select?.();
}

function deferKeyWhileBusy(event) {
  if (!isBusy || hasModifierKey(event) || findElement("#question").open || /^F\d/.test(event.key)) return;
  event.preventDefault();
  event.stopPropagation();
  if (!event.repeat) pendingKeys.push(event);
}

/** Activates the visible element whose `data-keys` lists the pressed key, unless the reviewer is typing. */
function handleShortcut(event) {
  const key = event.key.toLowerCase();
  // A key that is held down must not accept one meal after another.
  if (key === "enter" && event.repeat) return event.preventDefault();
  if (event.defaultPrevented || hasModifierKey(event) || findElement("#question").open) return;
  const isTyping = event.target.matches("input:not([type=radio], [type=checkbox]), select");
  const editor = findElement("#editor[open]");
  if (key === "escape") {
    event.preventDefault();
    const isBlank = event.target.matches("[name=food], [name=time_of_day]") && !event.target.value;
    return isTyping && !(editor && isBlank) ? event.target.blur() : findElement("#cancel")?.click();
  }
  if (isTyping || (key === "enter" && event.target.matches("a, button, summary"))) return;
  if (!editor && pageHooks.shortcuts[key]) {
    event.preventDefault();
    return pageHooks.shortcuts[key](event);
  }
  const target = findElements("[data-keys]", editor ?? document).find(
    (element) => element.dataset.keys.split(" ").includes(key) && element.checkVisibility(),
  );
  if (!target || (event.repeat && !key.startsWith("arrow"))) return;
  event.preventDefault();
  if (target.matches("a, button, [type=checkbox]")) return target.click();
  target.focus();
  if (target.select) target.select();
  else if (event.isTrusted) target.showPicker();
}

function confirmDiscard() {
  return !pageHooks.hasUnsavedEdits() || askQuestion("Your changes to this meal are not saved. Discard them?");
}

function handleClick(event) {
  // After a mouse click, Enter must accept the meal instead of pressing the same button again.
  if (event.detail) event.target.closest("button")?.blur();
  const postUrl = event.target.closest("[data-post]")?.dataset.post;
  if (postUrl) runTask(async () => (await confirmDiscard()) && postEdit(postUrl));
  const link = event.target.closest("a[href]");
  if (link && pageHooks.hasUnsavedEdits() && !hasModifierKey(event)) {
    event.preventDefault();
    runTask(async () => (await confirmDiscard()) && openUrl(link.href));
  }
}

/** Replaces an image that the study no longer has by a note. */
function markMissingImages(root) {
  for (const image of findElements("img[src]", root)) {
    const markMissing = () => image.closest(".shot, .card")?.classList.add("lost");
    image.onerror = markMissing;
    if (image.complete && !image.naturalWidth && image.loading !== "lazy") markMissing();
  }
}

addEventListener("keydown", deferKeyWhileBusy, true);
addEventListener("keydown", handleShortcut);
addEventListener("click", handleClick);
// A page from the back-forward cache may show a meal that has since changed.
addEventListener("pageshow", (event) => event.persisted && location.reload());
markMissingImages(document);
findElement("#sample")?.addEventListener("submit", (event) => {
  event.preventDefault();
  const fields = new FormData(event.target);
  const body = { ...Object.fromEntries(fields), strata_columns: fields.getAll("strata_columns") };
  runTask(() => postEdit(event.target.action, body));
});
