// The page of a day. After an edit the server renders it again, and its parts replace those on screen.
const REPLACED_PARTS = ["#notices", "#summary", "#timeline", "#strip", "#episodes"];
const MAX_UNBLURRED_FRAMES = 200;

function initializeDay(panel) {
  const editor = findElement("#editor");
  const preview = findElement("#preview");
  const strip = new Strip(() => {
    // The episode stays selected outside its frames, so that an end can be moved outwards.
    const { meal, type } = strip.findSection().node.dataset;
    const isKept = type !== "episode" && "eaten" in (findEpisode()?.dataset ?? {}) && isStepping;
    if (meal && !isKept) selectedMealId = meal;
    showSelection();
  });
  let selectedMealId = null;
  let isStepping = false;
  let isAtStart = true;

  const listEpisodes = () => findElements(".episode", panel);
  const findEpisode = (mealId = selectedMealId) => listEpisodes().find(({ dataset }) => dataset.meal === mealId);
  const findNearestFrame = (position) => {
    const distances = strip.positions.map((other) => Math.abs(other - position));
    return distances.indexOf(Math.min(...distances));
  };
  const getRange = () => ({ first_id: strip.selectedIds[0], last_id: strip.selectedIds.at(-1) });
  const isSelectionUnblurred = () => strip.unblurredIds.has(strip.ids[strip.cursor]);

  function showSelection() {
    const frameCount = strip.selectedIds.length;
    isAtStart = false;
    findElement("#position").textContent = strip.times[strip.cursor] + (frameCount > 1 ? ` · ${formatNumber(frameCount)} frames selected` : "");
    findElement("#cursor").style.left = `${strip.positions[strip.cursor]}%`;
    findElement("#unblur span").textContent = isSelectionUnblurred() ? "Blur again" : "Unblur";
    findElement("#extend").ariaPressed = strip.isExtending;
    for (const episode of listEpisodes()) episode.hidden = episode.dataset.meal !== selectedMealId;
    for (const span of findElements(".track .span")) span.ariaCurrent = span.dataset.meal === selectedMealId;
    loadPreview();
  }

  /** Loads one image at a time, so that a key which is held down queues no requests. */
  function loadPreview() {
    const url = strip.buildImageUrl(strip.ids[strip.cursor]);
    if (preview.src === url || preview.onload) return;
    preview.onload = preview.onerror = ({ type }) => {
      preview.onload = preview.onerror = null;
      preview.parentElement.classList.toggle("lost", type === "error");
      loadPreview();
    };
    preview.src = url;
  }

  function stepCursor(index, event) {
    isStepping = true;
    strip.moveCursor(index, event.shiftKey);
    isStepping = false;
  }

  function selectEpisode(episode) {
    const { meal, frame, position } = episode.dataset;
    const section = strip.sections.find(({ node }) => node.dataset.meal === meal);
    strip.moveCursor((section && strip.indicesById.get(frame)) ?? section?.start ?? findNearestFrame(position));
    section?.node.scrollIntoView({ block: "center" });
    selectedMealId = meal;
    showSelection();
  }

  function selectNextEpisode(step) {
    const episodes = listEpisodes().filter(({ dataset }) => "eaten" in dataset);
    const index = episodes.indexOf(findEpisode());
    const position = isAtStart ? -1 : strip.positions[strip.cursor];
    const isInEpisode = index >= 0 && (strip.findSection().node.dataset.meal === selectedMealId || strip.cursor === findNearestFrame(episodes[index].dataset.position));
    const isAhead = ({ dataset }) => step * (dataset.position - position) > 0;
    const episode = isInEpisode ? episodes[index + step] : step > 0 ? episodes.find(isAhead) : episodes.findLast(isAhead);
    showMessage(episode ? "" : `There is no ${step > 0 ? "later" : "earlier"} episode.`);
    if (episode) selectEpisode(episode);
  }

  function selectNextDoubt(step) {
    const current = isAtStart ? -1 : strip.findSection().start;
    const sections = strip.sections.filter(({ node, start }) => "stopHere" in node.dataset && step * (start - current) > 0);
    const section = sections.at(step > 0 ? 0 : -1);
    showMessage(section ? "" : `No ${step > 0 ? "later" : "earlier"} stretch looks like missed eating.`);
    if (!section) return;
    selectedMealId = null;
    strip.selectSection(section);
  }

  async function refreshDay() {
    const page = parseHtml(await sendRequest(location.href));
    if (!findElement("#strip", page)) return new Promise(() => location.reload());
    const offsets = [strip.element.scrollTop, scrollY];
    for (const selector of REPLACED_PARTS) findElement(selector).replaceWith(findElement(selector, page));
    strip.attach(findElement("#strip"));
    strip.element.scrollTop = offsets[0];
    scrollTo(0, offsets[1]);
    if (!findEpisode()) selectedMealId = strip.findSection().node.dataset.meal;
    showSelection();
  }

  function closeEditor() {
    editor.close();
    showMessage(""); // It moves the notice back to the page.
    editor.replaceChildren();
  }

  async function openEditor(url) {
    editor.replaceChildren(...parseHtml(await sendRequest(url)).body.children);
    editor.showModal();
    document.activeElement.blur();
    findElement("#cancel").onclick = () => runTask(async () => (await confirmDiscard()) && closeEditor());
    return initializeEditor(editor, async (reply) => {
      closeEditor();
      selectedMealId = reply.meal_id;
      await refreshDay();
    });
  }

  const buildNewUrl = (parameters = {}) => addParameters(panel.dataset.new, { ...getRange(), frame: strip.ids[strip.cursor], ...parameters });
  const buildEditorUrl = (episode) => addParameters(episode.dataset.editor, { frame: strip.ids[strip.cursor] });

  async function toggleBlur() {
    const ids = strip.selectedIds;
    if (isSelectionUnblurred()) {
      await sendRequest(panel.dataset.blur, {});
      return dispatchEvent(new Event("blurred"));
    }
    if (ids.length > MAX_UNBLURRED_FRAMES) throw new RequestError(`Select at most ${MAX_UNBLURRED_FRAMES} frames to unblur.`);
    await sendRequest(panel.dataset.reveal, { frame_ids: ids });
    strip.setUnblurred(strip.unblurredIds.union(new Set(ids)));
    showSelection();
  }

  const tasksByButtonId = {
    unblur: toggleBlur,
    "add-episode": async () => (await openEditor(buildNewUrl())).addLine(""),
    "off-camera": async () => {
      await openEditor(buildNewUrl({ off_camera: 1 }));
      findElement("[name=time_of_day]").focus();
    },
    "measure-frame": async () => {
      const { meal, type } = strip.findSection().node.dataset;
      const episode = type === "episode" && findEpisode(meal);
      await (await openEditor(episode ? buildEditorUrl(episode) : buildNewUrl())).measureFrame();
    },
  };

  panel.onclick = ({ target }) => {
    const button = target.closest("button");
    const episode = target.closest(".episode");
    if (!button) return;
    if (tasksByButtonId[button.id]) runTask(tasksByButtonId[button.id], "");
    else if (button.id === "private") runTask(() => postEdit(panel.dataset.private, getRange()));
    else if (button.id === "next-stretch") selectNextDoubt(1);
    else if (button.id === "next-episode") selectNextEpisode(1);
    else if (button.id === "extend") button.ariaPressed = strip.isExtending = !strip.isExtending;
    else if (button.matches(".open")) runTask(() => openEditor(buildEditorUrl(episode)), "");
    else {
      const body = { edit: button.dataset.edit, meal_id: selectedMealId, version: episode.dataset.version, frame_id: strip.ids[strip.cursor] };
      runTask(() => postEdit(panel.dataset.edit, body));
    }
  };
  addEventListener("click", (event) => {
    const track = event.target.closest(".track");
    if (!track) return;
    if (event.target.dataset.meal) return selectEpisode(findEpisode(event.target.dataset.meal));
    const { left, width } = track.getBoundingClientRect();
    strip.moveCursor(findNearestFrame((100 * (event.clientX - left)) / width), event.shiftKey);
  });
  addEventListener("blurred", () => {
    strip.setUnblurred(new Set());
    showSelection();
  });
  editor.oncancel = (event) => event.preventDefault(); // Escape goes through the Cancel button, which asks first.
  pageHooks.refresh = refreshDay;
  pageHooks.shortcuts = {
    arrowleft: (event) => stepCursor(strip.cursor - 1, event),
    arrowright: (event) => stepCursor(strip.cursor + 1, event),
    arrowup: (event) => stepCursor(strip.findSection(Math.max(0, strip.cursor - 1)).start, event),
    arrowdown: (event) => stepCursor(strip.findSection().stop, event),
    k: () => selectNextDoubt(-1),
    w: () => selectNextEpisode(-1),
    o: () => strip.toggleSection(),
  };

  strip.attach(findElement("#strip"));
  const linkedEpisode = findEpisode(location.hash.slice(1));
  if (linkedEpisode) selectEpisode(linkedEpisode);
  else showSelection();
  isAtStart = !linkedEpisode;
}

if (findElement("#strip")) initializeDay(findElement("aside"));
